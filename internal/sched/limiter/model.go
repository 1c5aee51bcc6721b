package limiter

import (
	"slices"

	"neso/internal/infer"
	"neso/internal/sched"
)

// A Model is one loaded version's part in a Limiter.
type Model struct {
	limiter *Limiter
	name    string
	seats   []*seat
	clock   clock
	calls   int // open requests from other models
}

var _ sched.Limiter = (*Model)(nil)

// Take implements sched.Limiter.
func (m *Model) Take(retry func(), idle ...int) int {
	l := m.limiter
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, i := range idle {
		s := m.seats[i]
		s.giveBack()
		s.retry = retry
		l.join(s)
	}
	l.walk()
	for _, s := range l.line {
		if s.model != m || !s.mayRun {
			continue
		}
		if at := slices.IndexFunc(idle, func(i int) bool { return m.seats[i] == s }); at >= 0 {
			l.leave(s)
			s.holding = &execution{seat: s}
			for _, c := range s.claims {
				c.held += c.count
			}
			// If it offered others, its scheduler now offers them again or withdraws them.
			if len(idle) > 1 {
				l.summon(m)
			} else {
				l.summon(nil)
			}
			return at
		}
	}
	l.summon(nil)
	return -1
}

// Withdraw implements sched.Limiter.
func (m *Model) Withdraw(idle ...int) {
	l := m.limiter
	l.mu.Lock()
	defer l.mu.Unlock()
	changed := false
	for _, i := range idle {
		s := m.seats[i]
		changed = changed || s.waiting || s.holding != nil
		s.giveBack()
		l.leave(s)
	}
	if changed {
		l.summon(nil)
	}
}

// Begin implements sched.Limiter.
func (m *Model) Begin(instance int, b *infer.Batch) {
	m.limiter.mu.Lock()
	defer m.limiter.mu.Unlock()
	s := m.seats[instance]
	s.advanceClocks(s.pass)
	s.pass += s.stride
	if len(s.claims) > 0 {
		b.Lender = s.holding
	}
}

// CountCalls notes that requests from other models have come, or ended.
func (m *Model) CountCalls(change int) {
	m.limiter.mu.Lock()
	defer m.limiter.mu.Unlock()
	m.calls += change
	m.limiter.summon(nil)
}

// Close takes the version's demands out of the pools, once its scheduler has closed.
func (m *Model) Close() {
	m.limiter.mu.Lock()
	defer m.limiter.mu.Unlock()
	m.limiter.remove(m)
	m.limiter.summon(nil)
}

// An execution is one hold on a seat's resources. A call that it makes may outlast it.
type execution struct {
	seat  *seat
	calls int
}

// Lend implements infer.Lender.
func (e *execution) Lend() (takeBack func()) {
	e.countCalls(1)
	return func() { e.countCalls(-1) }
}

func (e *execution) countCalls(change int) {
	l := e.seat.model.limiter
	l.mu.Lock()
	defer l.mu.Unlock()
	before := e.calls
	e.calls += change
	if e.seat.holding != e || before > 0 && e.calls > 0 {
		return
	}
	for _, c := range e.seat.claims {
		c.lent += int64(change) * c.count
	}
	l.summon(nil)
}
