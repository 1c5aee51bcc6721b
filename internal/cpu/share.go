package cpu

import "slices"

// A Share is one model's way into the budget. A model may always run one
// execution, so that a slow neighbour cannot shut it out; its further instances
// run only while the budget has room. It implements sched.Gate.
type Share struct {
	budget *Budget
	// Guarded by budget.mu.
	running int
	retry   func() // set while the share is in budget.waiting
}

// NewShare returns the share for one model.
func (b *Budget) NewShare() *Share { return &Share{budget: b} }

// TryEnter reports whether an execution may start, in which case Leave must
// follow. If not, retry is called on a new goroutine when another model makes room.
func (s *Share) TryEnter(retry func()) bool {
	b := s.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if s.running > 0 && b.running >= b.threads {
		if s.retry == nil {
			s.retry, b.waiting = retry, append(b.waiting, s)
		}
		return false
	}
	s.running++
	b.running++
	return true
}

// Leave ends an execution.
func (s *Share) Leave() {
	b := s.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	s.running--
	b.running--
	if b.running >= b.threads {
		return
	}
	// All are told, as the first may have run out of work. s looks again by itself.
	for _, waiter := range b.waiting {
		if waiter != s {
			go waiter.retry()
		}
		waiter.retry = nil
	}
	b.waiting = slices.Delete(b.waiting, 0, len(b.waiting))
}
