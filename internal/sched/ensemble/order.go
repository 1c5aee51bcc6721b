package ensemble

import "context"

// A limiter is a semaphore that serves its waiters in order. nil has no limit.
type limiter chan struct{}

func newLimiter(places int) limiter {
	if places == 0 {
		return nil
	}
	return make(limiter, places)
}

// acquire reports false only if ctx has ended.
func (l limiter) acquire(ctx context.Context) bool {
	if l == nil {
		return true
	}
	select {
	case l <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

func (l limiter) release() {
	if l != nil {
		<-l
	}
}

// A turn is a place in a line. The zero value is in none, and never waits.
type turn struct {
	after <-chan struct{} // nil at the head
	done  chan struct{}
}

func (t turn) following() turn { return turn{after: t.done, done: make(chan struct{})} }

// wait returns when all earlier turns have passed, or ctx has ended.
func (t turn) wait(ctx context.Context) {
	if t.after != nil {
		select {
		case <-t.after:
		case <-ctx.Done():
		}
	}
}

// pass gives up the turn without waiting for it. Later ones still wait for earlier ones.
func (t turn) pass() {
	if t.after != nil {
		select {
		case <-t.after:
		default:
			go func() {
				<-t.after
				close(t.done)
			}()
			return
		}
	}
	if t.done != nil {
		close(t.done)
	}
}
