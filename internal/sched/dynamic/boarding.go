package dynamic

import (
	"sync/atomic"
	"time"

	"neso/internal/wake"
)

const (
	// A batch is quick if it takes less than quickBatch, and quickRequest for each request.
	// Slower ones build a queue by themselves, and do better side by side on free instances.
	quickBatch   = 200 * time.Microsecond
	quickRequest = 10 * time.Microsecond
)

// Boarding gives batches to a model that is too quick to have a queue. On a busy server
// most requests wait for a processor, not for the model, and each would find the
// instance free and run alone. So the first lets the goroutines that are ready go
// ahead, and takes along the requests that they bring. It waits for no clock or client.
type boarding struct {
	yield func()      // nil if the model never boards
	quick atomic.Bool // the last batch was

	// Under the scheduler's lock.
	open bool // no batch starts
	// A yield wakes a thread, which is a waste while callers come alone.
	backoff wake.Backoff
}

func (b *boarding) ran(requests int, took time.Duration) {
	if quick := took < quickBatch+time.Duration(requests)*quickRequest; quick != b.quick.Load() {
		b.quick.Store(quick)
	}
}

// board is called with the lock held, just before e is queued. It reports whether e
// opens the boarding, and must then be followed by awaitBoarding.
func (s *Scheduler) board(e *entry) bool {
	b := &s.boarding
	// Boarding must not be what times a request out, or fills the queue against the next.
	mayWait := e.timeout == 0 && e.limit == 0 && s.queue.rows+e.rows < s.policy.Smallest()
	switch {
	case !mayWait:
		b.open = false
	case !e.request.Blocking || s.queue.len() > 0 || len(s.idle) == 0 || !b.quick.Load():
	case b.backoff.Due():
		b.open = true
		return true
	}
	return false
}

// awaitBoarding releases the lock while others queue.
func (s *Scheduler) awaitBoarding() {
	b, arrivals := &s.boarding, s.queue.arrivals
	s.mu.Unlock()
	b.yield()
	s.mu.Lock()
	b.open = false
	b.backoff.Settle(s.queue.arrivals > arrivals)
}
