package lifecycle

import "time"

const (
	// A language model's caches go with its weights, so it is reopened in a lull of this
	// length, or without one after reopenPatience.
	lull           = time.Second
	reopenPatience = time.Minute
)

// reopen answers a backend whose open model is sound, but has a better source by now.
// The new one opens beside it, so that no request waits.
func (m *Manager) reopen(e *model, old *weights) {
	for began := time.Now(); m.inUse(e, old) && time.Since(began) < reopenPatience; {
		if !m.pause(lull / 10) {
			return
		}
	}
	_ = m.change(m.life, e.id, func(e *model) error {
		m.mu.Lock()
		m.discardParked(func(p *parking) bool { return p.weights == old })
		v := e.versionWith(old)
		m.mu.Unlock()
		// Other files would be another model, which only a load may bring in.
		if v == nil || e.plan.keyOf(v.Number) != v.key {
			return nil
		}
		if !m.openBeside(e, v) {
			m.retire(e, old)
		}
		return nil
	})
}

// inUse reports whether the weights are serving, and have had no lull.
func (m *Manager) inUse(e *model, w *weights) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	v := e.versionWith(w)
	// Without a version, its load may have yet to end.
	return v == nil && e.changing || v != nil && (v.busy() || time.Since(m.epoch)-time.Duration(e.lastUsed.Load()) < lull)
}

// openBeside runs in the model's turn. It reports false if the budget has no room, since
// the move is not worth an eviction.
func (m *Manager) openBeside(e *model, old *Version) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	_, used := m.residents()
	need := old.size.Load()
	if budget := m.opts.MemoryBudget; old.loaded != old || budget > 0 && used+m.inTransit+sizeOfParked(m.parked)+need > budget {
		return false
	}
	e.changing, m.inTransit = true, m.inTransit+need
	m.mu.Unlock()
	opened, _, err := m.openAll(e, e.plan, []int64{old.Number}, map[int64]key{old.Number: old.key}, nil)
	m.mu.Lock()
	e.changing, m.inTransit = false, m.inTransit-need
	if err != nil {
		if m.life.Err() == nil {
			old.log.Warn("cannot open it again, so it stays as it was", "error", err)
		}
		return true
	}
	m.tasks.Go(m.takeOut(e, []*Offer{old.Offer}))
	m.swap(e, e.plan, opened)
	return true
}
