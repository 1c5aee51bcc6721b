package sequence

import (
	"container/list"
	"slices"
	"strings"
	"time"

	"neso/internal/sched"
	"neso/internal/sched/batcher"
)

// Everything in this file needs the scheduler's lock, unless it takes it.

// A sequence is the requests of one ID from a START on. It has a slot, or waits
// in the backlog, or waits for an earlier sequence of its ID.
type sequence struct {
	id      any
	open    bool   // further requests may join
	release func() // nil once retired

	queue      []*entry
	turn       *entry // the running request that the next must wait for
	unanswered int    // the requests that an instance has
	// state belongs to turn while there is one, and needs no lock then.
	state []cell

	// Sequences that reuse an ID run one after another, since a model may keep
	// its own state by ID.
	earlier, later *sequence
	restarted      bool // later began before this one had ended, and inherits the slot

	lane      *lane
	row       int
	ready     bool          // it is in lane.ready
	since     time.Duration // when it became ready, or idle
	inBacklog *list.Element
	inIdle    *list.Element

	// While it has no slot, the earliest of its requests' timeouts.
	timer    *time.Timer
	deadline time.Duration
}

// A lane is an instance and its slots.
type lane struct {
	instance sched.Executor
	position int            // among the instances
	order    *batcher.Order // nil without preserve_ordering
	losses   uint64         // of its instance, as last seen
	seated   int
	taken    []bool // by row, for the direct strategy; grows on demand
	// ready lists the sequences whose next request could run, longest so first.
	ready []*sequence
}

// start begins a sequence. The caller must queue a request in it and review it.
func (s *Scheduler) start(id any, now time.Duration) *sequence {
	if text, ok := id.(string); ok {
		id = strings.Clone(text) // it outlives the request
	}
	q := &sequence{id: id, release: s.hold(), state: s.feed.initialState(), earlier: s.latest[id]}
	s.latest[id] = q
	if earlier := q.earlier; earlier != nil {
		earlier.later, earlier.restarted, earlier.open = q, earlier.open, false
	} else {
		q.inBacklog = s.backlog.PushBack(q)
		s.fillSlots(now)
	}
	return q
}

// fillSlots seats the backlog, each sequence on the instance that has the fewest.
func (s *Scheduler) fillSlots(now time.Duration) {
	for s.backlog.Len() > 0 {
		l := slices.MinFunc(s.lanes, func(a, b *lane) int { return a.seated - b.seated })
		if l.seated == s.slots {
			return
		}
		q, _ := s.backlog.Remove(s.backlog.Front()).(*sequence)
		q.inBacklog = nil
		l.seated++
		row := 0
		if s.fixedRows {
			// The lowest, for the least padding.
			if row = slices.Index(l.taken, false); row < 0 {
				row, l.taken = len(l.taken), append(l.taken, false)
			}
			l.taken[row] = true
		}
		q.seat(l, row, now)
	}
}

func (q *sequence) seat(l *lane, row int, now time.Duration) {
	q.lane, q.row = l, row
	q.stopTimer()
	q.setReady(len(q.queue) > 0, now)
}

func (q *sequence) setReady(ready bool, now time.Duration) {
	switch l := q.lane; {
	case ready == q.ready:
	case ready:
		l.ready, q.since = append(l.ready, q), now
	default:
		l.ready = slices.DeleteFunc(l.ready, func(other *sequence) bool { return other == q })
	}
	q.ready = ready
}

// review puts a sequence where it belongs after any change to it.
func (s *Scheduler) review(q *sequence, now time.Duration) {
	if q.release == nil {
		return
	}
	if q.inIdle != nil {
		s.idle.Remove(q.inIdle)
		q.inIdle = nil
	}
	q.setReady(q.lane != nil && q.turn == nil && len(q.queue) > 0, now)
	switch {
	case q.turn != nil || len(q.queue) > 0:
	case !q.open:
		s.retire(q, now)
	case q.unanswered == 0:
		q.inIdle, q.since = s.idle.PushBack(q), now
	}
}

// retire forgets a sequence that has nothing left to run, and passes its slot on.
func (s *Scheduler) retire(q *sequence, now time.Duration) {
	q.release()
	q.release, q.state = nil, nil
	q.stopTimer()
	if q.inBacklog != nil {
		s.backlog.Remove(q.inBacklog)
	}

	earlier, later := q.earlier, q.later
	switch {
	case later != nil:
		later.earlier = earlier
	case earlier != nil:
		s.latest[q.id] = earlier
	default:
		delete(s.latest, q.id)
	}
	if earlier != nil {
		earlier.later = later
		return
	}

	if l := q.lane; l != nil {
		if later != nil && q.restarted {
			later.seat(l, q.row, now)
			return
		}
		l.seated--
		if s.fixedRows {
			l.taken[q.row] = false
		}
	}
	if later != nil {
		later.inBacklog = s.backlog.PushBack(later)
	}
	s.fillSlots(now)
}

func (s *Scheduler) end(q *sequence, now time.Duration) {
	q.open = false
	s.review(q, now)
}

// cut ends a sequence before its from'th queued request, and returns that one and
// the rest for the caller to reject.
func (s *Scheduler) cut(q *sequence, from int) []*entry {
	rest := q.queue[from:]
	q.queue = q.queue[:from:from]
	for _, e := range rest {
		e.stage = dropped
	}
	s.pending -= len(rest)
	s.end(q, s.now())
	return rest
}

// expire ends the sequences that have been idle too long, and returns when the
// next will have been.
func (s *Scheduler) expire(now time.Duration) time.Duration {
	for s.idle.Len() > 0 {
		q, _ := s.idle.Front().Value.(*sequence)
		if end := q.since + s.maxIdle; end > now {
			return end
		}
		s.end(q, now)
	}
	return batcher.Never
}

// endForgotten ends the sequences whose instance has lost what it kept for them, and
// would answer from nothing. Implicit state is here, and survives.
func (s *Scheduler) endForgotten() {
	for _, l := range s.lanes {
		instance, ok := l.instance.(sched.Forgetful)
		if !ok || len(s.feed.states) > 0 || instance.Losses() == l.losses {
			continue
		}
		l.losses = instance.Losses()
		var forgotten []*sequence
		for _, q := range s.latest {
			for ; q != nil; q = q.earlier {
				if q.lane == l && (len(q.queue) == 0 || !q.queue[0].fed.Sequence.Start) {
					forgotten = append(forgotten, q)
				}
			}
		}
		for _, q := range forgotten {
			failed := s.cut(q, 0)
			go func() {
				for _, e := range failed {
					e.reject(s.errForgotten(q.id))
				}
			}()
		}
	}
}

// limitWait fails a whole sequence unless it has a slot within timeout.
func (s *Scheduler) limitWait(q *sequence, now, timeout time.Duration) {
	if q.timer != nil && q.deadline <= now+timeout {
		return
	}
	q.stopTimer()
	q.deadline = now + timeout
	q.timer = time.AfterFunc(timeout, func() {
		s.mu.Lock()
		var failed []*entry
		if q.lane == nil {
			failed = s.cut(q, 0)
		}
		s.settle(nil)
		for _, e := range failed {
			e.reject(s.errTimedOut(q.id, timeout))
		}
	})
}

func (q *sequence) stopTimer() {
	if q.timer != nil {
		q.timer.Stop()
	}
}
