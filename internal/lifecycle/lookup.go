package lifecycle

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"neso/internal/infer"
)

// Acquire returns a serving version, which stays loaded until its Release.
func (m *Manager) Acquire(name string, version int64) (*Version, error) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	v, err := m.find(name, version)
	if err == nil {
		v.users.Add(1)
	}
	return v, err
}

// Versions returns a model's serving versions, ascending, and the one among them
// that version names. They may be looked at, but not sent requests.
func (m *Manager) Versions(name string, version int64) (all []*Version, named *Version, err error) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if named, err = m.find(name, version); err != nil {
		return nil, nil, err
	}
	return slices.Clone(m.models[name].serving), named, nil
}

// find's messages begin as Triton's do, since clients match them.
func (m *Manager) find(name string, version int64) (*Version, error) {
	const unknown = "Request for unknown model: %s "
	entry := m.models[name]
	switch {
	case m.closed:
		return nil, infer.Errorf(infer.Unavailable, "Server exiting: model %s takes no more requests; retry on another server", infer.Quote(name))
	case entry == nil:
		return nil, infer.Errorf(infer.NotFound, unknown+"is not found; the repository index lists the models", infer.Quote(name))
	case version == infer.Latest && len(entry.serving) > 0:
		return entry.serving[len(entry.serving)-1], nil
	}
	for _, v := range entry.serving {
		if v.Number == version {
			return v, nil
		}
	}
	if len(entry.serving) == 0 {
		return nil, infer.Errorf(infer.NotFound, unknown+"has no available versions; the repository index gives the reason", infer.Quote(name))
	}
	return nil, infer.Errorf(infer.NotFound, unknown+"version %d is not found; the model's metadata lists those that its version_policy serves",
		infer.Quote(name), version)
}

// Knows reports whether the manager has tried to load a model of that name.
func (m *Manager) Knows(name string) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.models[name] != nil
}

// Serving returns every serving version, by name and then number.
func (m *Manager) Serving() []*Version {
	m.mu.RLock()
	defer m.mu.RUnlock()
	var all []*Version
	for _, name := range slices.Sorted(maps.Keys(m.models)) {
		all = append(all, m.models[name].serving...)
	}
	return all
}

// Healthy reports whether every model that should serve does.
func (m *Manager) Healthy() bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	for _, entry := range m.models {
		if len(entry.serving) == 0 {
			return false
		}
	}
	return true
}

// State is a version's place in its life, as the repository index spells it.
type State string

// The states. A model that the server has not tried to load has the empty one.
const (
	Ready       State = "READY"
	Unavailable State = "UNAVAILABLE"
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

// Statuses lists the versions that the manager has tried to load, in order.
func (m *Manager) Statuses() []Status {
	m.mu.RLock()
	defer m.mu.RUnlock()
	var rows []Status
	for name, entry := range m.models {
		for _, v := range entry.serving {
			rows = append(rows, Status{Name: name, Version: v.Number, State: Ready})
		}
		for version, err := range entry.failures {
			rows = append(rows, Status{Name: name, Version: version, State: Unavailable, Reason: err.Error(), Failed: true})
		}
	}
	return sortStatuses(rows)
}

// Index is Statuses, with the models that the repositories have besides.
func (m *Manager) Index() ([]Status, error) {
	found, _, err := m.scan()
	if err != nil {
		return nil, err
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
