package sequence

import (
	"slices"
	"time"

	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/sched/batcher"
)

// A strategy forms an instance's batches. It is used under the scheduler's lock.
type strategy interface {
	// choose picks from ready, which is not empty and has the longest waiting first.
	// It returns the sequences that run now, in a slice that is good until the next
	// call, or else how much longer they may wait.
	choose(ready []*sequence, now time.Duration) (chosen []*sequence, wait time.Duration)
	// Flush ends all waiting for fuller batches.
	Flush()
}

// newStrategy also returns the number of slots on an instance.
func newStrategy(cfg *pb.ModelConfig, compatible func(a, b *sequence) bool) (strategy, int) {
	slots := int(max(cfg.GetMaxBatchSize(), 1))
	if settings := cfg.GetSequenceBatching().GetOldest(); settings != nil {
		if candidates := settings.GetMaxCandidateSequences(); candidates > 0 {
			slots = int(candidates)
		}
		return &oldest{Policy: batcher.NewPolicy(cfg.GetMaxBatchSize(), settings), slots: slots, compatible: compatible}, slots
	}
	settings := cfg.GetSequenceBatching().GetDirect()
	return &direct{
		slots:       slots,
		utilization: settings.GetMinimumSlotUtilization(),
		delay:       infer.Microseconds(settings.GetMaxQueueDelayMicroseconds()),
		compatible:  compatible,
	}, slots
}

// direct runs every ready sequence that can share a batch with the one that has
// waited longest, so that no shape starves another.
type direct struct {
	slots       int
	utilization float32
	delay       time.Duration
	compatible  func(a, b *sequence) bool
	chosen      []*sequence
}

func (d *direct) Flush() { d.delay = 0 }

func (d *direct) choose(ready []*sequence, now time.Duration) ([]*sequence, time.Duration) {
	if d.delay > 0 && float32(len(ready))/float32(d.slots) < d.utilization {
		earliest := now
		for _, q := range ready {
			earliest = min(earliest, q.queue[0].arrived)
		}
		if wait := earliest + d.delay - now; wait > 0 {
			return nil, wait
		}
	}
	d.chosen = append(d.chosen[:0], ready[0])
	for _, q := range ready[1:] {
		if d.compatible(ready[0], q) {
			d.chosen = append(d.chosen, q)
		}
	}
	return d.chosen, 0
}

// oldest batches the ready sequences as the dynamic batcher does requests.
type oldest struct {
	batcher.Policy
	slots      int
	compatible func(a, b *sequence) bool
	chosen     []*sequence
	rows       []int // all ones
}

func (o *oldest) choose(ready []*sequence, now time.Duration) ([]*sequence, time.Duration) {
	size := 1
	for size < min(len(ready), o.Reach()) && o.compatible(ready[0], ready[size]) {
		size++
	}
	for len(o.rows) < size {
		o.rows = append(o.rows, 1)
	}
	count, wait := o.Decide(batcher.Scan{Rows: o.rows[:size], Waited: now - ready[0].since, Stopped: size < len(ready) || size == o.slots})
	o.chosen = append(o.chosen[:0], ready[:count]...)
	return o.chosen, wait
}

// compatible reports whether the next requests of two ready sequences may share a batch.
func (s *Scheduler) compatible(a, b *sequence) bool {
	return s.matcher.Compatible(a.queue[0].request, b.queue[0].request) &&
		slices.EqualFunc(a.state, b.state, func(x, y cell) bool { return slices.Equal(x.current.Shape, y.current.Shape) })
}
