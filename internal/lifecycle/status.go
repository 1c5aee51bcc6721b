package lifecycle

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"neso/internal/backend"
	"neso/internal/infer"
	"neso/internal/sched"
)

// State is a version's place in its life, as the repository index spells it.
type State string

// The states. A model that the server has not tried to load has the empty one.
const (
	Ready       State = "READY"
	Loading     State = "LOADING"
	Unloading   State = "UNLOADING"
	Unavailable State = "UNAVAILABLE"
)

// Reasons that are no failure. Clients match the first.
const (
	reasonUnloaded   = "unloaded"
	reasonAsleep     = "asleep"
	reasonRolledBack = "rolled back"
)

// A Status is one row of the repository index.
type Status struct {
	Name string
	// Version is infer.Latest if the row is about the model as a whole.
	Version int64
	State   State
	Reason  string
	// Failed tells a load that went wrong from one that was not asked for.
	Failed bool
}

// Healthy reports whether no model is out of service because it failed to load or its worker is down.
// One that is loading does not count: adding a model would otherwise take every
// server that has the repository out of rotation at once. Nor does any in OnDemand,
// where one request for a broken model would do the same.
func (m *Manager) Healthy(ctx context.Context) bool {
	if m.opts.Mode == OnDemand {
		return true
	}
	m.mu.RLock()
	models := slices.Collect(m.all())
	failed := slices.ContainsFunc(models, func(e *model) bool { return len(e.offers) == 0 && e.hasFailure() })
	m.mu.RUnlock()
	return !failed && !slices.ContainsFunc(models, func(e *model) bool { return !m.inService(ctx, e, infer.Latest) })
}

func (e *model) hasFailure() bool {
	for _, note := range e.notes {
		if note.Failed {
			return true
		}
	}
	return false
}

func (e *model) clearFailures() {
	maps.DeleteFunc(e.notes, func(_ int64, note Status) bool { return note.Failed })
}

// Statuses lists the versions that the manager has offered or tried to load, in order.
func (m *Manager) Statuses() []Status {
	m.mu.RLock()
	defer m.mu.RUnlock()
	var rows []Status
	for e := range m.all() {
		rows = append(rows, e.statuses(m.missingMember(e))...)
	}
	return sortStatuses(rows)
}

func (e *model) statuses(missingMember string) (rows []Status) {
	for number, note := range e.notes {
		if e.offerOf(number) == nil {
			rows = append(rows, note)
		}
	}
	if e.stuck && e.hasFailure() {
		return rows
	}
	for _, offer := range e.offers {
		row := Status{Name: e.id.name, Version: offer.Number, State: Ready}
		switch held := e.plan.terms.rollback; {
		case missingMember != "":
			row.State, row.Reason = Unavailable, "its member "+infer.Quote(missingMember)+" is not loaded"
		case offer.loaded == nil:
			row.Reason = reasonAsleep
		case held != nil && held.to == offer.Number:
			row.Reason = reasonRolledBack
		}
		rows = append(rows, row)
	}
	return rows
}

// Index is Statuses, with the models that the repositories have besides.
func (m *Manager) Index() ([]Status, error) {
	m.refreshStores()
	found, _, err := m.scan()
	if err != nil {
		return nil, err
	}
	m.mu.RLock()
	names := slices.AppendSeq(slices.Collect(maps.Keys(found)), maps.Keys(m.models))
	m.mu.RUnlock()
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		m.refresh(m.life, name)
	}
	rows := m.Statuses()
	for _, row := range rows {
		delete(found, row.Name)
	}
	for name := range found {
		rows = append(rows, Status{Name: name, Version: infer.Latest})
	}
	return sortStatuses(rows), nil
}

func sortStatuses(rows []Status) []Status {
	slices.SortFunc(rows, func(a, b Status) int {
		return cmp.Or(strings.Compare(a.Name, b.Name), cmp.Compare(a.Version, b.Version))
	})
	return rows
}

// inService asks those of a version's instances, and of an ensemble's members, that can tell.
func (m *Manager) inService(ctx context.Context, e *model, number int64) bool {
	m.mu.RLock()
	offer, err := e.find(number)
	var v *Version
	if err == nil && offer.loaded != nil {
		v = offer.loaded
		v.holders.Add(1)
		defer v.letGo() // not Release: a probe is no use, and must not put off a sleep
	}
	members := m.members(e)
	m.mu.RUnlock()

	if v != nil && slices.ContainsFunc(v.active, func(instance sched.Executor) bool {
		prober, ok := instance.(backend.Prober)
		return ok && !prober.Ready(ctx)
	}) {
		return false
	}
	return !slices.ContainsFunc(members, func(member *model) bool { return !m.inService(ctx, member, infer.Latest) })
}

// Asleep reports whether the version is offered, and has to wake before it answers.
func (s Status) Asleep() bool { return s.State == Ready && s.Reason == reasonAsleep }
