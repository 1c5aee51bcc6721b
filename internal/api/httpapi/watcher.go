package httpapi

import (
	"sync"
	"time"

	"neso/internal/overload"
)

const (
	// The lookout sweeps quickly. So does the watcher, once the server sends its clients away.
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

// A watcher looks over all connections from time to time, to close those that have
// stopped moving, or that a drain has no more use for.
type watcher struct {
	limits *overload.Limits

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
	if len(w.conns) == 0 {
		w.planSweep()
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

// planSweep needs w.mu.
func (w *watcher) planSweep() {
	if w.draining || w.shedding {
		w.timer.Reset(quickSweep)
	} else {
		w.timer.Reset(min(slowSweep, max(w.limits.ClientTimeout/4, quickSweep)))
	}
}

// shed closes connections as they fall idle, except within a sequence.
func (w *watcher) shed() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.shedding = true
	w.planSweep()
}

// drain refuses new connections, and returns a channel that closes with the last old one.
func (w *watcher) drain() <-chan struct{} {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.draining && len(w.conns) == 0 {
		close(w.drained)
	}
	w.draining, w.cutoff = true, time.Now().Add(drainCutoff)
	w.planSweep()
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

// sweep closes the connections that have timed out, and plans the next sweep.
func (w *watcher) sweep() {
	w.mu.Lock()
	defer w.mu.Unlock()
	now, idlePatience := time.Now(), w.idlePatience()
	for c, seen := range w.conns {
		state := c.state.Load()
		current := phaseOf(state)
		switch {
		case current == receiving && w.draining && now.After(w.cutoff):
			c.abort()
		case state != seen.state:
			*seen = sighting{state, now}
		case current == running, current == attended:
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
	if len(w.conns) > 0 {
		w.planSweep()
	}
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
