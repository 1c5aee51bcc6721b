package perf

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"neso/internal/wake"
)

// callers are the goroutines that send a run's requests, one for each slot.
type callers struct {
	*run
	target Target
	// calls is given to every Call. It outlasts an interrupt, so that aborted calls are not
	// taken for failures.
	calls   context.Context
	abort   context.CancelFunc
	done    chan struct{}
	freed   chan struct{} // a slot has become idle
	running sync.WaitGroup
}

// A connection is a Caller and the context that it was made with.
type connection struct {
	Caller
	cancel context.CancelFunc
}

func (c connection) close() {
	if c.Caller != nil {
		_ = c.Close() // after the measurement, and bound to fail if its last call was aborted
		c.cancel()
	}
}

// connect gives up when ctx ends, but what it has returned does not end with ctx.
func connect(ctx context.Context, target Target) (connection, error) {
	life, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, cancel)()
	caller, err := target.NewCaller(life)
	if err != nil {
		cancel()
		return connection{}, err
	}
	return connection{caller, cancel}, nil
}

func connectAll(ctx context.Context, target Target, count int) ([]connection, error) {
	connections := make([]connection, count)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(32) // more at once could overflow the server's listen queue
	for i := range connections {
		group.Go(func() (err error) {
			if err = ctx.Err(); err == nil {
				connections[i], err = connect(ctx, target)
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		for _, c := range connections {
			c.close()
		}
		return nil, err
	}
	return connections, nil
}

// startCallers begins r. It takes over the connections.
func startCallers(ctx context.Context, r *run, target Target, connections []connection) *callers {
	c := &callers{run: r, target: target, done: make(chan struct{}), freed: make(chan struct{}, 1)}
	c.calls, c.abort = context.WithCancel(context.WithoutCancel(ctx))
	r.mu.Lock()
	defer r.mu.Unlock()
	r.begin()
	for _, connection := range connections {
		if r.hasWork(0) {
			c.addSlot(connection, 0)
		} else {
			c.running.Go(connection.close)
		}
	}
	if r.load.open() {
		c.running.Go(c.pace)
	}
	return c
}

// stop lets calls finish for a while, so that the server is left idle and sequences are whole.
func (c *callers) stop(grace time.Duration) {
	close(c.done)
	defer c.abort()
	defer time.AfterFunc(grace, c.abort).Stop()
	c.running.Wait()
}

func (c *callers) addSlot(connection connection, now time.Duration) {
	s := &slot{wake: make(chan struct{}, 1)}
	c.slots = append(c.slots, s)
	c.fill(s, now)
	c.running.Go(func() { c.serve(s, connection) })
}

func (c *callers) serve(s *slot, conn connection) {
	defer func() { conn.close() }()
	for {
		var outcome Outcome
		var sent time.Duration
		if conn.Caller == nil {
			conn, outcome.Err = connect(c.calls, c.target)
		}
		if c.load.open() {
			sent = c.now()
		}
		if outcome.Err == nil {
			outcome = conn.Call(c.calls)
		}
		if !c.answer(s, sent, &outcome) && !c.awaitWork(s) {
			return
		}
	}
}

func (c *callers) awaitWork(s *slot) bool {
	if !c.load.open() {
		return false
	}
	select {
	case c.freed <- struct{}{}:
	default:
	}
	select {
	case <-s.wake:
		return true
	case <-c.done:
		return false
	}
}

// pace hands an open loop's requests to idle slots as they fall due. While every slot is busy,
// each takes its next request itself.
func (c *callers) pace() {
	var waker wake.Waker
	defer waker.Release()
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		next, blocked, finished := c.dispatch()
		if finished {
			return
		}
		var freed <-chan struct{}
		if blocked {
			freed = c.freed
		} else if wait := next - c.now(); wait > 0 {
			timer.Reset(wait)
			waker.After(wait)
		} else {
			continue
		}
		select {
		case <-timer.C:
		case <-freed:
		case <-c.done:
			return
		}
	}
}

func (c *callers) dispatch() (next time.Duration, blocked, finished bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := c.now()
	for c.hasWork(now) && !c.full() {
		if len(c.idle) == 0 {
			c.addSlot(connection{}, now)
			continue
		}
		s := c.idle[0]
		c.idle = c.idle[1:]
		c.fill(s, now)
		s.wake <- struct{}{}
	}
	return c.next, c.hasWork(now), c.phase == stopped || c.unsent() == 0
}
