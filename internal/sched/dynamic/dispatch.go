package dynamic

import (
	"slices"
	"time"

	"neso/internal/infer"
	"neso/internal/sched/batcher"
)

// A job is a batch and the instance reserved for it. The zero value is no job.
type job struct {
	instance int
	first    *entry
	count    int
}

// extend puts the requests of more after j's own.
func (j *job) extend(more job) {
	link := &j.first
	for *link != nil {
		link = &(*link).next
	}
	*link, j.count = more.first, j.count+more.count
}

// anyJob is the keep function of a goroutine that has nothing else to do.
func anyJob() bool { return true }

// settle acts on a change of state. It is called with the lock held, releases
// it, and returns the job that keep chose.
func (s *Scheduler) settle(keep func() bool) job {
	own, expired := s.advance(s.now(), keep)
	s.mu.Unlock()
	s.reject(expired)
	return own
}

// advance applies timeouts, starts every batch that is ready and has an instance,
// and sets the alarm. The first job for which keep reports true is left for the
// caller to run; a nil keep takes none. The lock must be held.
func (s *Scheduler) advance(now time.Duration, keep func() bool) (own job, expired []*entry) {
	// A target's delay ends just short of shedding, and a shed request prolongs the delays.
	// So what was held back is judged as of then, however late the alarm is.
	due := now
	if s.target != nil {
		due = min(now, s.heldUntil)
	}
	expired = s.queue.expire(due)
	inLine := false
	for len(s.idle) > 0 && s.queue.len() > 0 && !s.boarding.open && !s.stillHeld(now) {
		if !s.gate.TryEnter(s.onRoom) {
			s.heldUntil = never // no instance is kept for a fuller batch, as none may run
			break
		}
		at := 0
		if s.limiter != nil {
			if at = s.limiter.Take(s.onRoom, s.idle...); at < 0 {
				s.gate.Leave()
				s.heldUntil, inLine = never, true
				break
			}
		}
		j := s.takeBatch(s.idle[at], due)
		if j.first == nil {
			s.gate.Leave()
			break
		}
		j.instance = s.idle[at]
		s.idle = slices.Delete(s.idle, at, at+1)
		s.executing.Add(1)
		if own.first == nil && keep != nil && keep() {
			own = j
		} else {
			go s.serve(j)
		}
	}
	if s.limiter != nil && !inLine {
		s.limiter.Withdraw(s.idle...)
	}
	if s.queue.len() == 0 {
		s.heldUntil = never
	}
	if t := s.target; t != nil {
		expired, t.shed = append(expired, t.shed...), nil
		t.strain(expired, now)
	}
	s.alarm.Set(min(s.heldUntil, s.queue.nextExpiry()), now)
	return own, expired
}

// stillHeld reports that another scan would also choose to wait. Without it,
// filling a large batch would take time quadratic in its size. A target's
// wait shortens with each row, so it always looks again.
func (s *Scheduler) stillHeld(now time.Duration) bool {
	return s.heldUntil != never && now < s.heldUntil && s.queue.rows < s.policy.Smallest() && s.target == nil
}

// takeBatch removes the requests that should run now, or else sets heldUntil.
func (s *Scheduler) takeBatch(instance int, now time.Duration) job {
	if s.target != nil {
		return s.takeTimely(instance, now)
	}
	s.sortOut(now)
	found := s.scan(now)
	count, wait := s.policy.Decide(found)
	s.heldUntil = never
	if count == 0 {
		s.heldUntil = now + wait
	}
	return s.takeScanned(0, count)
}

// takeScanned makes a job of count scanned requests from first on, and puts back those after them.
func (s *Scheduler) takeScanned(first, count int) job {
	j := job{count: count}
	link := &j.first
	for _, e := range s.scanned[first : first+count] {
		s.queue.remove(e)
		if s.order != nil {
			e.ticket = s.order.Join(infer.SinkFunc(e.forward))
		}
		*link, link = e, &e.next
	}
	for _, e := range s.scanned[first+count:] {
		s.queue.restore(e)
	}
	clear(s.scanned)
	return j
}

// scan lifts the requests that could share the next batch into s.scanned.
func (s *Scheduler) scan(now time.Duration) batcher.Scan {
	if s.matcher.Bucketed() && s.order == nil {
		return s.scanPast(now)
	}
	s.scanned, s.scannedRows = s.scanned[:0], s.scannedRows[:0]
	room, oldest := s.policy.Reach(), now
	for s.queue.len() > 0 {
		e := s.queue.first()
		if len(s.scanned) > 0 && (e.rows > room || !s.matcher.Compatible(s.scanned[0].request, e.request)) {
			break
		}
		s.queue.lift()
		s.scanned, s.scannedRows = append(s.scanned, e), append(s.scannedRows, e.rows)
		room, oldest = room-e.rows, min(oldest, e.arrived)
	}
	return batcher.Scan{Rows: s.scannedRows, Waited: now - oldest, Stopped: s.queue.len() > 0}
}

func (s *Scheduler) reject(expired []*entry) {
	for _, e := range expired {
		if e.sheds {
			e.fail(s.errShed(e))
		} else {
			e.fail(s.errTimedOut(e.admission))
		}
	}
}

// serve runs j, and then further batches for as long as one is ready.
func (s *Scheduler) serve(j job) {
	for j.first != nil {
		s.execute(j)
		s.mu.Lock()
		s.idle = append(s.idle, j.instance)
		j = s.settle(anyJob)
	}
}

// execute hands a batch to its instance. If that panics, the requests that it
// has not answered fail, and the instance stays in service.
func (s *Scheduler) execute(j job) {
	defer s.executing.Done()
	defer s.gate.Leave()
	defer func() {
		if cause := recover(); cause != nil {
			err := batcher.Panicked(s.model, cause)
			for e := j.first; e != nil; e = e.next {
				e.fail(err)
			}
		}
	}()
	requests := make([]*infer.Request, 0, j.count)
	for e := j.first; e != nil; e = e.next {
		requests = append(requests, e.request)
	}
	b := infer.NewBatch(requests)
	if s.limiter != nil {
		s.limiter.Begin(j.instance, b)
	}
	s.instances[j.instance].Execute(b)
	s.triage.ran(b)
	if s.target != nil {
		s.measure(j, time.Since(b.Start))
	} else if s.boarding.yield != nil {
		s.boarding.ran(j.count, time.Since(b.Start))
	}
}
