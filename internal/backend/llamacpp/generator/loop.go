package generator

import (
	"context"
	"sync"

	"neso/internal/infer"
)

var errClosed = infer.Errorf(infer.Unavailable, "the model was unloaded")

// A loop is the goroutine that owns the scheduler and all native contexts. Others reach
// them only by calls, which it runs between steps.
type loop struct {
	scheduler *scheduler
	// alsoStep does other work after each of the scheduler's steps, and reports whether there was any.
	alsoStep func() bool

	calls chan func()
	wake  chan struct{}
	// quit is closed to end the loop, and done once it has ended.
	quit, done chan struct{}
	stop       func()
}

func newLoop(d decoder, o Options) *loop {
	l := &loop{
		scheduler: newScheduler(d, o), alsoStep: func() bool { return false },
		calls: make(chan func(), 256), wake: make(chan struct{}, 1), quit: make(chan struct{}), done: make(chan struct{}),
	}
	l.stop = sync.OnceFunc(func() {
		close(l.quit)
		l.scheduler.interrupt.Set(true)
		<-l.done
	})
	return l
}

// run calls cleanUp last, on the loop's goroutine.
func (l *loop) run(cleanUp func()) {
	defer close(l.done)
	for {
		for range len(l.calls) {
			(<-l.calls)()
		}
		worked := l.scheduler.step()
		worked = l.alsoStep() || worked
		l.scheduler.reporter.collect(l.scheduler, !worked)
		if !l.await(worked) {
			break
		}
	}
	l.scheduler.failAll(errClosed)
	cleanUp()
	l.scheduler.reporter.collect(l.scheduler, true)
	l.scheduler.reporter.close()
}

// await sleeps unless the loop is busy, and reports whether to go on.
func (l *loop) await(busy bool) bool {
	if !busy {
		select {
		case call := <-l.calls:
			call()
		case <-l.wake:
		case <-l.quit:
		}
	}
	select {
	case <-l.quit:
		return false
	default:
		return true
	}
}

func (l *loop) send(ctx context.Context, call func()) error {
	select {
	case l.calls <- call:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-l.done:
		return errClosed
	}
}

// do runs a call on the loop, and waits for it.
func (l *loop) do(call func() error) error {
	result := make(chan error, 1)
	if err := l.send(context.Background(), func() { result <- call() }); err != nil {
		return err
	}
	select {
	case err := <-result:
		return err
	case <-l.done:
		return errClosed
	}
}

// generate runs a job, and emits its updates on the caller's goroutine.
func (l *loop) generate(ctx context.Context, j *job, emit func(Update) error) error {
	abandon := func() {
		j.ended.Store(true)
		l.scheduler.interruptIfUnwanted()
		signal(l.wake)
	}
	defer abandon()
	defer context.AfterFunc(ctx, abandon)() // emit may be blocked
	if err := l.send(ctx, func() { l.scheduler.add(j) }); err != nil {
		return err
	}
	for {
		select {
		case <-j.news:
		case <-ctx.Done():
			return ctx.Err()
		case <-l.done:
			j.fail(errClosed)
		}
		update, wasBackedUp, err := j.take()
		if wasBackedUp {
			signal(l.wake)
		}
		if update.Done {
			l.scheduler.reporter.flush()
		}
		if err == nil && update.Choices != nil {
			err = emit(update)
		}
		if err != nil || update.Done {
			return err
		}
	}
}
