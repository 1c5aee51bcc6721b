package lifecycle

import (
	"slices"

	"neso/internal/infer"
	"neso/internal/sched"
)

// continueSequence returns the version that has r's sequence, held, or nil. That
// may be one that a swap has displaced. The manager's lock must be held.
func (e *model) continueSequence(r *infer.Request) *Version {
	for _, v := range slices.Backward(slices.AppendSeq(slices.Clone(e.draining), e.versions())) {
		stateful, ok := v.Scheduler.(sched.Stateful)
		if ok && (r.Version == infer.Latest || r.Version == v.Number) && stateful.Has(r.Sequence.ID) && v.tryHold() {
			return v
		}
	}
	return nil
}

// supersedeSequence ends a sequence on the displaced versions once it has started
// again on v. Otherwise a request that v refuses would go on from their stale state.
func (m *Manager) supersedeSequence(e *model, v *Version, id any) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	for _, old := range e.draining {
		if old == v {
			return // it has just been displaced itself, and the rest are newer
		}
		if scheduler, ok := old.Scheduler.(sched.Stateful); ok {
			scheduler.End(id)
		}
	}
}
