package tune

import (
	"context"
	"time"
)

// An allowance is a time limit whose clock can be stopped.
type allowance struct {
	timer *time.Timer
	ends  time.Time
}

// allow returns a context that ends once that much time has been used.
func allow(ctx context.Context, limit time.Duration) (context.Context, *allowance, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	if limit <= 0 {
		cancel()
	}
	a := &allowance{timer: time.AfterFunc(limit, cancel), ends: time.Now().Add(limit)}
	return ctx, a, func() {
		a.timer.Stop()
		cancel()
	}
}

// pause stops the clock until resume is called.
func (a *allowance) pause() (resume func()) {
	left := time.Until(a.ends)
	a.timer.Stop()
	return func() {
		a.ends = time.Now().Add(left)
		a.timer.Reset(left)
	}
}
