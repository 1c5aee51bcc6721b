package cache

import (
	"sync"
	"time"
)

// A flight is a request that is being looked up or computed, and that identical ones
// wait for. It stays open after it has landed, until the store has its answer.
type flight struct {
	key    flightKey
	landed chan struct{}

	// These are set before landed is closed.
	answer    *answer // nil after a failure
	abandoned bool    // the leader's caller gave up, which says nothing of the request
}

// A flightKey keeps apart requests that would not wait alike in the queue.
type flightKey struct {
	key      key
	priority uint64
	timeout  time.Duration
}

type flights struct {
	mu   sync.Mutex
	open map[flightKey]*flight
}

// join returns the open flight, or else opens one, which the caller must land and close.
func (fs *flights) join(k flightKey) (f *flight, leads bool) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if f = fs.open[k]; f != nil {
		return f, false
	}
	f = &flight{key: k, landed: make(chan struct{})}
	fs.open[k] = f
	return f, true
}

// close and land take nil, for a request that leads no flight.
func (fs *flights) close(f *flight) {
	if f != nil {
		fs.mu.Lock()
		defer fs.mu.Unlock()
		delete(fs.open, f.key)
	}
}

func (f *flight) land(a *answer, abandoned bool) {
	if f != nil {
		f.answer, f.abandoned = a, abandoned
		close(f.landed)
	}
}

func (f *flight) hasLanded() bool {
	select {
	case <-f.landed:
		return true
	default:
		return false
	}
}
