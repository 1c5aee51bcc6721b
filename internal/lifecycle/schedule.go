package lifecycle

import (
	"context"
	"slices"

	"neso/internal/backend"
	"neso/internal/infer"
	"neso/internal/sched"
	"neso/internal/sched/dynamic"
	"neso/internal/sched/ensemble"
	"neso/internal/sched/padding"
	"neso/internal/sched/sequence"
)

// newScheduler returns the scheduler that a version's configuration asks for.
func (m *Manager) newScheduler(e *model, v *Version, members []*Offer) (sched.Scheduler, error) {
	var gate sched.Gate = sched.Unbounded{}
	if v.weights.Describe().ComputeBound && !usesCards(v.Config) {
		gate = m.opts.Threads.NewShare()
	}
	started := func(id any) { m.supersedeSequence(e, v, id) }
	switch {
	case v.Config.GetEnsembleScheduling() != nil:
		return ensemble.New(ensemble.Options{
			Config: v.Config, Members: asMembers(members), Namespace: e.id.namespace, Invoker: m.host, Hold: v.hold, Started: started,
		})
	case v.Config.GetSequenceBatching() != nil:
		return sequence.New(sequence.Options{
			Config: v.Config, Dir: v.Dir, Instances: v.active, Gate: gate, Limiter: v.limiter(), Hold: v.hold, Log: v.log, Started: started,
		})
	default:
		return dynamic.New(v.Config, padding.Wrap(v.Config, v.active), gate, v.limiter()), nil
	}
}

// Capacity is the number of batches that the version can execute at once, or 0 for an ensemble.
func (v *Version) Capacity() int { return len(v.active) }

// hold keeps a version, which its caller already holds, for one more Release.
func (v *Version) hold() (release func()) {
	v.holders.Add(1)
	return v.Release
}

// tryHold is for a version that may be draining.
func (v *Version) tryHold() bool {
	for holders := v.holders.Load(); holders > 0; holders = v.holders.Load() {
		if v.holders.CompareAndSwap(holders, holders+1) {
			return true
		}
	}
	return false
}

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
		if scheduler, ok := old.Scheduler.(interface{ End(id any) }); ok {
			scheduler.End(id)
		}
	}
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
