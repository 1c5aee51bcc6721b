package httpapi

import (
	"sync"
	"time"
)

// A lookout cancels the requests of clients that hung up. Its sweeps visit only the
// connections that ran a request lately, so idle ones cost it nothing, and it polls
// only for a request that outlasts a sweep. The zero value is ready.
type lookout struct {
	mu    sync.Mutex
	conns map[*conn]uint64 // their states at the last sweep; a sweep is due unless it is empty
}

// watch marks c as running a request that may take long.
func (l *lookout) watch(c *conn) {
	// The order matters, and is the reverse of forget's.
	c.enter(running)
	if c.watched.Load() {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.conns) == 0 {
		l.conns = map[*conn]uint64{} // a map keeps the size of its busiest moment
		time.AfterFunc(quickSweep, l.sweep)
	}
	c.watched.Store(true)
	l.conns[c] = 0
}

func (l *lookout) sweep() {
	// Polling happens outside the lock, which a request may be waiting for.
	for _, c := range l.survey() {
		if hungUp(c.Conn) {
			c.cancel()
		}
	}
}

// survey returns the connections whose request was running at the last sweep too.
func (l *lookout) survey() (slow []*conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for c, seen := range l.conns {
		switch state := c.state.Load(); {
		case state != seen:
			l.conns[c] = state
		case c.ctx.Err() != nil:
			delete(l.conns, c) // for good
		case phaseOf(state) == running:
			slow = append(slow, c)
		default:
			l.forget(c, state)
		}
	}
	if len(l.conns) > 0 {
		time.AfterFunc(quickSweep, l.sweep)
	}
	return slow
}

// forget drops c, unless it has just moved on from state. Of this and a watch at
// the same moment, at least one sees what the other stored.
func (l *lookout) forget(c *conn, state uint64) {
	c.watched.Store(false)
	if c.state.Load() == state {
		delete(l.conns, c)
	} else {
		c.watched.Store(true)
	}
}
