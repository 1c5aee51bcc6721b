package lifecycle

import (
	"cmp"

	"neso/internal/backend"
	"neso/internal/pb"
)

// These calls are for watching. They answer from memory, so unlike Index and Describe
// they read no repository and wake no model.

// A Summary is what the manager knows of one model.
type Summary struct {
	Name string
	// Backend is empty unless the model has an offer.
	Backend string
	// Writes is set for a language model that generates text.
	Writes bool
	// Stored has the versions that its folder had when it was last read, ascending. It is shared.
	Stored   []int64
	Versions []Status
}

// Summaries lists the models that the manager has offered or tried to load, in no order.
func (m *Manager) Summaries() []Summary {
	m.mu.RLock()
	defer m.mu.RUnlock()
	all := make([]Summary, 0, len(m.models))
	for e := range m.all() {
		s := Summary{Name: e.id.name, Versions: sortStatuses(e.statuses(m.missingMember(e)))}
		if len(e.offers) > 0 {
			latest := e.offers[len(e.offers)-1]
			cfg := cmp.Or(latest.Config, e.plan.draft.Config())
			s.Backend, s.Stored = cmp.Or(cfg.GetBackend(), cfg.GetPlatform()), e.plan.onDisk
			s.Writes = latest.Language != nil && !latest.Language.EmbedsOnly || latest.Config == nil && e.plan.draft.PromisesText()
		}
		if len(s.Versions) > 0 {
			all = append(all, s)
		}
	}
	return all
}

// KnownConfig returns a version's completed configuration or, if it has never been
// loaded, the one that its folder declares.
func (m *Manager) KnownConfig(name string, version int64) (cfg *pb.ModelConfig, completed bool, err error) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	e, offer, err := m.findOffer("", name, version)
	if err != nil {
		return nil, false, err
	}
	return cmp.Or(offer.Config, e.plan.draft.Config()), offer.Config != nil, nil
}

// Usage is the memory that models hold, by name.
type Usage struct {
	Loaded map[string]backend.Memory
	Parked map[string]int64
}

// Usage counts what the memory budget does.
func (m *Manager) Usage() Usage {
	parked, _ := m.parkedByName()
	return Usage{m.memoryByName(), parked}
}
