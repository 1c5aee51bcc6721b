package lifecycle

import "neso/internal/infer"

// A loaded ensemble has its members' tensors, labels and traits built in. This file
// opens it afresh when they change. It reads no plan, and loads and wakes no member.

// refitUsers refits the loaded ensembles that name a model. It needs the manager's
// lock, held by a task.
func (m *Manager) refitUsers(member *model) {
	for e := range m.all() {
		if e.awake() && e.plan.hasMember(member.id.name) {
			m.refitSoon(e)
		}
	}
}

// refitSoon must be called by a task.
func (m *Manager) refitSoon(e *model) {
	m.tasks.Go(func() {
		_ = m.change(m.life, e.id, func(e *model) error {
			if err := m.refit(e); err != nil && m.life.Err() == nil {
				e.log.Error("a member has changed and the ensemble cannot follow, so it stays as it was", "error", err)
			}
			return nil
		})
	})
}

// refit runs in the ensemble's turn. It leaves the index alone, where the failure of
// a load from the ensemble's folder may stand.
func (m *Manager) refit(e *model) error {
	m.mu.Lock()
	members := m.offeredMembers(e)
	if members == nil || !e.awake() {
		m.mu.Unlock()
		return nil // the member's or the ensemble's next load sees to it
	}
	e.changing = true
	p := *e.plan
	m.mu.Unlock()

	var opened []*Version
	err := m.fit(&p, members)
	if err == nil && p.whole != e.plan.whole {
		keys := map[int64]key{}
		for _, offer := range e.offers {
			keys[offer.Number] = key{offer.key.weights, p.whole, offer.key.placement}
		}
		opened, _, err = m.openAll(e, &p, p.wanted, keys, members)
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	e.changing = false
	if len(opened) > 0 {
		failure, failed := e.notes[infer.Latest]
		if m.swap(e, &p, opened); failed {
			e.notes[infer.Latest] = failure
		}
	}
	return err
}
