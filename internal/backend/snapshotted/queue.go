package snapshotted

import (
	"context"
	"sync"
	"time"
)

const (
	// A child waits for loads to pause, but on demand they may never do so.
	mostDelay = 30 * time.Second
	busyPoll  = 50 * time.Millisecond
	// closeWait is ample for a killed child to go, unless it is stuck in the kernel.
	closeWait = 100 * time.Millisecond
)

// A queue runs tasks one at a time. It has a goroutine and a child only while it has tasks.
type queue struct {
	helper *child
	busy   func() bool
	life   context.Context
	end    context.CancelFunc

	mu      sync.Mutex
	pending map[string]bool // from add until the task has run
	due     []task
	running chan struct{} // closed when the goroutine ends; nil if there is none
}

type task struct {
	name string
	run  func(context.Context, *child)
}

func newQueue(helper *child, busy func() bool) *queue {
	q := &queue{helper: helper, busy: busy, pending: map[string]bool{}}
	q.life, q.end = context.WithCancel(context.Background())
	return q
}

// add queues a task after a delay, unless one of that name is pending.
func (q *queue) add(delay time.Duration, name string, run func(context.Context, *child)) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.pending[name] {
		return
	}
	q.pending[name] = true
	time.AfterFunc(delay, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.due = append(q.due, task{name, run})
		if q.running == nil && q.life.Err() == nil {
			q.running = make(chan struct{})
			go q.work()
		}
	})
}

func (q *queue) work() {
	for more := true; more; more = q.resume() {
		for began := time.Now(); q.busy() && time.Since(began) < mostDelay && q.life.Err() == nil; {
			time.Sleep(busyPoll)
		}
		for t, ok := q.next(); ok; t, ok = q.next() {
			t.run(q.life, q.helper)
			q.mu.Lock()
			delete(q.pending, t.name)
			q.mu.Unlock()
		}
		q.helper.stop()
	}
}

func (q *queue) next() (t task, ok bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.due) == 0 || q.life.Err() != nil {
		return task{}, false
	}
	t, q.due[0] = q.due[0], task{}
	q.due = q.due[1:]
	return t, true
}

// resume reports whether tasks came while the child was stopping. If not, the
// goroutine must end.
func (q *queue) resume() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.due) > 0 && q.life.Err() == nil {
		return true
	}
	close(q.running)
	q.running = nil
	return false
}

func (q *queue) close() {
	q.end()
	q.mu.Lock()
	running := q.running
	q.mu.Unlock()
	if running != nil {
		select {
		case <-running:
		case <-time.After(closeWait):
		}
	}
}
