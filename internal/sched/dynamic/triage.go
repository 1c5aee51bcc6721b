package dynamic

import (
	"container/heap"
	"sync/atomic"
	"time"

	"neso/internal/infer"
)

const (
	// A streak of this many callers giving up starts a triage. One or two have their own reasons.
	leastStreak = 4
	// leastMemory is the shortest time without one that ends a streak.
	leastMemory = time.Second
)

// A triage keeps an overloaded queue useful. In arrival order, every request would get
// its turn just as its caller gives up. So while callers are giving up, a request that
// has used half of the time that it can spare is set aside, behind the fresher ones of
// its level. None is refused, and one that outstays the others gets its place back.
type triage struct {
	// Under the scheduler's lock.
	streak int
	until  time.Duration // when the streak ends
	// patience is how long callers with no deadline wait before they hang up. It follows
	// the most patient: the others have left before a request is old by that measure.
	patience time.Duration

	// Written under the lock, and read by instances too.
	active atomic.Bool
	// runTime is a recent average, kept only while active.
	runTime atomic.Int64
}

// gaveUp notes a request that had to queue, and whose caller left before its answer.
func (s *Scheduler) gaveUp(e *entry) {
	_, hasDeadline := e.request.Context.Deadline()
	s.mu.Lock()
	defer s.mu.Unlock()
	t, now := &s.triage, s.now()
	waited := now - e.arrived
	if batch := e.request.Batch; batch != nil {
		waited = batch.Start.Sub(s.epoch) - e.arrived
	}
	if now >= t.until {
		t.streak, t.patience = 0, 0
	}
	t.streak++
	t.until = max(t.until, now+max(2*(now-e.arrived), leastMemory))
	t.active.Store(t.streak >= leastStreak)
	switch {
	case hasDeadline:
	case waited > t.patience:
		t.patience += (waited - t.patience) / 2
	default:
		t.patience -= (t.patience - waited) / 64
	}
}

// ran notes how long a batch took. Of two at once, one may be lost.
func (t *triage) ran(b *infer.Batch) {
	if t.active.Load() {
		average := t.runTime.Load()
		t.runTime.Store(average + (int64(time.Since(b.Start))-average)/4)
	}
}

// sortOut brings a request that is worth running to the front of the queue, if there is one.
func (s *Scheduler) sortOut(now time.Duration) {
	t, q := &s.triage, &s.queue
	if !t.active.Load() && len(q.returns) == 0 {
		return
	}
	if now >= t.until {
		t.active.Store(false)
	}
	for len(q.returns) > 0 && (!t.active.Load() || time.Duration(q.returns[0].major) <= now) {
		q.bringBack(q.returns[0].entry)
	}
	for t.active.Load() && s.order == nil && q.len() > 1 {
		e := q.first()
		patience := s.patienceOf(e)
		if e.triaged || patience <= 0 || now-e.arrived <= (patience-time.Duration(t.runTime.Load()))/2 {
			return
		}
		q.setAside(e, e.arrived+2*patience)
	}
}

// patienceOf is how long e's caller is likely to wait in all, or 0 if e keeps its place regardless.
func (s *Scheduler) patienceOf(e *entry) time.Duration {
	r := e.request
	if r.Sequence.ID != nil || r.Origin != nil && r.Origin.Blocked != nil {
		return 0 // a sequence's state or another model's instance waits for it
	}
	if deadline, ok := r.Context.Deadline(); ok {
		return min(max(deadline.Sub(s.epoch)-e.arrived, 1), never/4)
	}
	return s.triage.patience
}

// aside is added to an arrival number as demoted is, and counts for less.
const aside = demoted >> 1

func (q *queue) setAside(e *entry, until time.Duration) {
	e.triaged = true
	e.comeback = node{major: uint64(until), minor: e.turn.minor, entry: e}
	heap.Push(&q.returns, &e.comeback)
	e.turn.minor += aside
	heap.Fix(&q.turns, e.turn.position-1)
}

func (q *queue) bringBack(e *entry) {
	q.returns.remove(&e.comeback)
	e.turn.minor -= aside
	heap.Fix(&q.turns, e.turn.position-1)
}
