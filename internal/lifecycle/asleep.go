package lifecycle

import (
	"context"
	"slices"
)

// offerAsleep lists a model that is not awake as available, and loads it only if it is
// pinned. It runs in the model's turn.
func (m *Manager) offerAsleep(e *model, f folder) error {
	p, err := m.planToOffer(e, f)
	if err != nil {
		return err
	}
	m.logSkipped(p.skipped)
	if p.pinned && e.proven == nil {
		return m.apply(e, p)
	}
	offers := make([]*Offer, len(p.wanted))
	for i, number := range p.wanted {
		if offers[i] = e.offerOf(number); offers[i] == nil || offers[i].key != p.keyOf(number) {
			offers[i] = &Offer{Name: f.Name, Number: number}
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	e.clearFailures()
	m.setOffers(e, p, offers)
	return nil
}

// refresh keeps what OnDemand says of a sleeping model true to its folder, which may
// have been added, changed or removed. A failure shows in the index.
func (m *Manager) refresh(ctx context.Context, name string) {
	if m.opts.Mode != OnDemand {
		return
	}
	m.mu.RLock()
	known := slices.Clone(m.models[name])
	settled := len(known) > 0 && !slices.ContainsFunc(known, (*model).followsFolder)
	m.mu.RUnlock()
	if settled {
		return
	}
	folders, _ := m.discover(ctx, name) // with none, the caller says that the model is unknown
	for _, f := range folders {
		e := m.register(f.id)
		known = slices.DeleteFunc(known, func(other *model) bool { return other == e })
		files := f.stamp()
		m.changeIf(ctx, e, func() bool { return e.seen != files }, func() { _ = m.offerAsleep(e, f) })
	}
	for _, e := range known {
		m.changeIf(ctx, e, func() bool { return e.plan != nil }, func() {
			m.mu.Lock()
			defer m.mu.Unlock()
			m.withdraw(e)
		})
	}
}

// followsFolder reports whether the model's offers are only a listing of its folder.
// The manager's lock must be held.
func (e *model) followsFolder() bool {
	return !e.awake() && e.waking == nil && !e.changing && (e.plan == nil || !e.plan.terms.scratch)
}

// changeIf acts in a model's turn if it follows its folder and is stale, which is
// asked under the manager's lock: first so as not to wait for the turn in vain.
func (m *Manager) changeIf(ctx context.Context, e *model, stale func() bool, act func()) {
	due := func() bool {
		m.mu.RLock()
		defer m.mu.RUnlock()
		return e.followsFolder() && stale()
	}
	if due() {
		_ = m.change(ctx, e.id, func(*model) error {
			if due() {
				act()
			}
			return nil
		})
	}
}
