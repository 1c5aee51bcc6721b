package cpu

import (
	"slices"
	"sync"
)

// A Budget is the threads that all models compute on together. It bounds the
// executions that run at once, and the threads that models keep for themselves.
type Budget struct {
	threads int

	mu       sync.Mutex
	running  int
	waiting  []*Share // those refused since there was last room
	reserved []*reservation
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
