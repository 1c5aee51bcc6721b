package httpapi

import (
	"sync"
	"sync/atomic"
	"time"

	"neso/internal/overload"
)

const (
	// The watcher sweeps quickly while requests run or the server drains, and
	// slowly while there are only connections.
	quickSweep = 10 * time.Millisecond
	slowSweep  = 5 * time.Second

	// idleTimeout is longer than the pools of clients and load balancers keep a
	// connection, so that they close first and never send into a closing one.
	idleTimeout = time.Hour
	// drainGrace lets a busy client send one more request and be told to close,
	// where closing at once would race with that request.
	drainGrace = 100 * time.Millisecond
	// drainCutoff is how far into a drain a request may still be arriving. It has
	// not been accepted, so all that it can miss is its refusal.
	drainCutoff = 500 * time.Millisecond
)

// A watcher looks over the connections from time to time, to cancel the requests
// of clients that hung up and to close connections that have stopped moving. A
// request that is answered between two sweeps costs it nothing.
type watcher struct {
	limits *overload.Limits
	// alert says that a quick sweep is due.
	alert atomic.Bool

	mu       sync.Mutex
	conns    map[*conn]*sighting
	timer    *time.Timer
	shedding bool // idle connections are closed, but new ones are taken
	draining bool
	cutoff   time.Time     // set with draining
	drained  chan struct{} // closed once draining with no connections
}

// A sighting is a connection's state, and when a sweep first saw it.
type sighting struct {
	state uint64
	since time.Time
}

func newWatcher(limits *overload.Limits) *watcher {
	w := &watcher{limits: limits, conns: map[*conn]*sighting{}, drained: make(chan struct{})}
	w.timer = time.AfterFunc(slowSweep, w.sweep)
	w.timer.Stop()
	return w
}

// add reports false once the server is draining.
func (w *watcher) add(c *conn) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.draining {
		return false
	}
	if len(w.conns) == 0 && !w.alert.Load() {
		w.sweepLater()
	}
	w.conns[c] = &sighting{since: time.Now()}
	return true
}

func (w *watcher) remove(c *conn) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.conns, c)
	if w.draining && len(w.conns) == 0 {
		close(w.drained)
	}
}

// watch marks c as running a request that may take long.
func (w *watcher) watch(c *conn) {
	// The order matters. A sweep clears the alert before it reads the states, so
	// either it sees this one or this sees no alert.
	c.enter(running)
	if !w.alert.Load() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.sweepSoon()
	}
}

func (w *watcher) sweepLater() {
	w.timer.Reset(min(slowSweep, max(w.limits.ClientTimeout/4, quickSweep)))
}

// sweepSoon needs w.mu.
func (w *watcher) sweepSoon() {
	if !w.alert.Swap(true) {
		w.timer.Reset(quickSweep)
	}
}

// shed closes connections as they fall idle, except within a sequence.
func (w *watcher) shed() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.shedding = true
	w.sweepSoon()
}

// drain refuses new connections, and returns a channel that closes with the last old one.
func (w *watcher) drain() <-chan struct{} {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.draining && len(w.conns) == 0 {
		close(w.drained)
	}
	w.draining, w.cutoff = true, time.Now().Add(drainCutoff)
	w.sweepSoon()
	return w.drained
}

// abortAll reports whether that cost any client its response.
func (w *watcher) abortAll() (lost bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for c := range w.conns {
		current := phaseOf(c.state.Load())
		lost = lost || current == running || current == attended || current == sending
		c.abort()
	}
	return lost
}

func (w *watcher) sweep() {
	// Polling happens outside the lock, which a request may be waiting for.
	for _, c := range w.survey(time.Now()) {
		if hungUp(c.Conn) {
			c.cancel()
		}
	}
}

// survey closes the connections that have timed out, plans the next sweep, and
// returns those whose request was running at the last sweep too.
func (w *watcher) survey(now time.Time) (slow []*conn) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.alert.Store(false)
	busy, idlePatience := w.draining || w.shedding, w.idlePatience()
	for c, seen := range w.conns {
		state := c.state.Load()
		current := phaseOf(state)
		busy = busy || current == running
		switch {
		case current == receiving && w.draining && now.After(w.cutoff):
			c.abort()
		case state != seen.state:
			*seen = sighting{state, now}
		case current == running:
			slow = append(slow, c)
		case current == attended:
		case current == idle:
			if quiet := now.Sub(seen.since); quiet >= idlePatience || w.shedding && quiet >= drainGrace && !c.midSequence.Load() {
				c.abort()
			}
		case now.Sub(seen.since) >= w.limits.ClientTimeout:
			seen.since = now // so that it counts once
			w.limits.TimedOut()
			if current != receiving || !c.expire() {
				c.abort()
			}
		}
	}
	switch {
	case len(w.conns) == 0:
	case busy:
		w.sweepSoon()
	default:
		w.sweepLater()
	}
	return slow
}

// idlePatience is how long a connection may wait for a request. It needs w.mu.
func (w *watcher) idlePatience() time.Duration {
	switch {
	case w.draining:
		return drainGrace
	case w.limits.Crowded():
		return w.limits.ClientTimeout
	default:
		return idleTimeout
	}
}
