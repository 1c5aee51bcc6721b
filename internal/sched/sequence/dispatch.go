package sequence

import (
	"slices"
	"time"

	"neso/internal/infer"
	"neso/internal/sched/batcher"
)

// A job is a batch and the lane reserved for it. The zero value is no job.
type job struct {
	lane *lane
	// rows has nil for each gap, until execute pads it. The last is never a gap.
	rows []*entry
}

// anyJob is the keep function of a goroutine that has nothing else to do.
func anyJob() bool { return true }

// settle acts on a change of state. It is called with the lock held, releases
// it, and returns the job that keep chose.
func (s *Scheduler) settle(keep func() bool) job {
	defer s.mu.Unlock()
	return s.advance(s.now(), keep)
}

// advance expires idle sequences, starts every batch that is ready, and sets the
// alarm. The first job for which keep reports true is left for the caller to run;
// a nil keep takes none. The lock must be held.
func (s *Scheduler) advance(now time.Duration, keep func() bool) (own job) {
	s.endForgotten()
	next := s.expire(now)
	resting := s.resting[:0]
	for _, l := range s.resting {
		switch j, heldUntil := s.takeBatch(l, now); {
		case j.lane == nil:
			resting, next = append(resting, l), min(next, heldUntil)
		case own.lane == nil && keep != nil && keep():
			own = j
		default:
			go s.serve(j)
		}
	}
	s.resting = resting
	s.alarm.Set(next, now)
	return own
}

// takeBatch removes the requests that should run on l now. If l waits for a
// fuller batch, it says until when.
func (s *Scheduler) takeBatch(l *lane, now time.Duration) (j job, heldUntil time.Duration) {
	if len(l.ready) == 0 {
		s.withdraw(l)
		return job{}, batcher.Never
	}
	chosen, wait := s.strategy.choose(l.ready, now)
	defer clear(chosen)
	if len(chosen) == 0 {
		s.withdraw(l)
		return job{}, now + wait
	}
	if !s.mayRun(l) {
		return job{}, batcher.Never
	}

	size := len(chosen)
	for _, q := range chosen {
		size = max(size, q.row+1)
	}
	j = job{lane: l, rows: make([]*entry, size)}
	for row, q := range chosen {
		if s.fixedRows {
			row = q.row
		}
		e := q.queue[0]
		q.queue[0], q.queue = nil, q.queue[1:]
		q.turn, q.ready = e, false
		q.unanswered++
		e.stage, e.next = running, e.request.Sink
		if l.order != nil {
			e.next = l.order.Join(e.next)
		}
		j.rows[row] = e
	}
	l.ready = slices.DeleteFunc(l.ready, func(q *sequence) bool { return !q.ready })
	s.pending -= len(chosen)
	s.executing.Add(1)
	return j, batcher.Never
}

// mayRun passes the gate and the rate limiter, or neither.
func (s *Scheduler) mayRun(l *lane) bool {
	if !s.gate.TryEnter(s.onRoom) {
		s.withdraw(l)
		return false
	}
	if s.limiter != nil && s.limiter.Take(s.onRoom, l.position) < 0 {
		s.gate.Leave()
		return false
	}
	return true
}

func (s *Scheduler) withdraw(l *lane) {
	if s.limiter != nil {
		s.limiter.Withdraw(l.position)
	}
}

// serve runs j, and then further batches for as long as one is ready.
func (s *Scheduler) serve(j job) {
	for j.lane != nil {
		s.execute(j)
		s.mu.Lock()
		s.rest(j)
		j = s.settle(anyJob)
	}
}

// rest returns a lane after its Execute. The lock must be held.
func (s *Scheduler) rest(j job) {
	s.resting = append(s.resting, j.lane)
	if !s.overlaps {
		return
	}
	now := s.now()
	for _, e := range j.rows {
		if q := e.sequence; q != nil && q.turn == e {
			q.turn = nil
			s.review(q, now)
		}
	}
}

// execute hands a batch to its instance. If that panics, the requests that it
// has not answered fail, and the instance stays in service.
func (s *Scheduler) execute(j job) {
	defer s.executing.Done()
	defer s.gate.Leave()

	requests := make([]*infer.Request, len(j.rows))
	for row, e := range slices.Backward(j.rows) {
		if e == nil {
			e = s.newPadding(requests[len(requests)-1])
			j.rows[row] = e
		} else {
			s.feed.supply(&e.fed, e.sequence.state)
		}
		e.fed.Sink, requests[row] = e, &e.fed
	}
	b := infer.NewBatch(requests)
	if s.limiter != nil {
		s.limiter.Begin(j.lane.position, b)
	}
	for _, e := range j.rows {
		if e.request != nil {
			e.request.Batch = b
		}
	}

	defer func() {
		if cause := recover(); cause != nil {
			err := batcher.Panicked(s.model, cause)
			for _, e := range j.rows {
				e.Send(infer.Response{Err: err, Final: true})
			}
		}
	}()
	j.lane.instance.Execute(b)
}
