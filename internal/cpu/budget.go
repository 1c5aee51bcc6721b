package cpu

import (
	"context"
	"slices"
	"sync"
)

// A Budget is the threads that all models compute on together. It bounds the
// executions that run at once, and the threads that models keep for themselves.
type Budget struct {
	threads int

	mu       sync.Mutex
	running  int
	waiting  []*waiter // oldest first
	reserved []*reservation
}

type waiter struct {
	share    *Share
	admitted chan struct{}
}

type reservation struct {
	model   string
	threads int
}

// NewBudget returns a budget of at least one thread.
func NewBudget(threads int) *Budget { return &Budget{threads: max(1, threads)} }

// Threads returns the size of the budget.
func (b *Budget) Threads() int { return b.threads }

// Reserve sets helper threads aside for one model's own pool. One thread of the
// budget is never reserved, because the caller of a pool works too. Versions of
// a model overlap in one reservation, so that a new one loaded beside the old
// gets what the old had.
func (b *Budget) Reserve(model string, threads int) (release func(), ok bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	byModel := map[string]int{model: threads}
	for _, r := range b.reserved {
		byModel[r.model] = max(byModel[r.model], r.threads)
	}
	total := 0
	for _, n := range byModel {
		total += n
	}
	if total >= b.threads {
		return nil, false
	}
	own := &reservation{model, threads}
	b.reserved = append(b.reserved, own)
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.reserved = slices.DeleteFunc(b.reserved, func(r *reservation) bool { return r == own })
	}, true
}

// A Share is one model's way into the budget. A model may always run one
// execution, so that a slow neighbour cannot shut it out; its further instances
// run only while the budget has room.
type Share struct {
	budget  *Budget
	running int // guarded by budget.mu
}

// NewShare returns the share for one model.
func (b *Budget) NewShare() *Share { return &Share{budget: b} }

// Enter waits until an execution may start. Unless it fails, Leave must follow.
func (s *Share) Enter(ctx context.Context) error {
	b := s.budget
	b.mu.Lock()
	if s.tryEnter() {
		b.mu.Unlock()
		return nil
	}
	w := &waiter{s, make(chan struct{})}
	b.waiting = append(b.waiting, w)
	b.mu.Unlock()

	select {
	case <-w.admitted:
		return nil
	case <-ctx.Done():
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	at := slices.Index(b.waiting, w)
	if at < 0 {
		return nil // admitted in the same instant
	}
	b.waiting = slices.Delete(b.waiting, at, at+1)
	return ctx.Err()
}

// Leave ends an execution. Room goes straight to those who wait, or a busy
// instance would take it back before they woke.
func (s *Share) Leave() {
	b := s.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	s.running--
	b.running--
	b.waiting = slices.DeleteFunc(b.waiting, func(w *waiter) bool {
		if !w.share.tryEnter() {
			return false
		}
		close(w.admitted)
		return true
	})
}

func (s *Share) tryEnter() bool {
	if s.running > 0 && s.budget.running >= s.budget.threads {
		return false
	}
	s.running++
	s.budget.running++
	return true
}
