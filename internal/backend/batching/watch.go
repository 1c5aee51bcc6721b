package batching

import (
	"context"
	"sync"
)

// A watch ends its context once all of a group's requests are cancelled. It
// follows one live request at a time, so its cost does not grow with the batch
// unless callers do cancel.
type watch struct {
	ctx    context.Context
	cancel context.CancelFunc

	mu   sync.Mutex
	rest []member // those not yet seen cancelled; nil once closed
	stop func() bool
}

func watchAll(group []member) *watch {
	w := &watch{rest: group}
	w.ctx, w.cancel = context.WithCancel(context.Background())
	w.followNext()
	return w
}

func (w *watch) followNext() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for ; len(w.rest) > 0; w.rest = w.rest[1:] {
		if ctx := w.rest[0].request.Context; ctx.Err() == nil {
			w.stop = context.AfterFunc(ctx, w.followNext)
			return
		}
	}
	w.cancel()
}

// close lets go of the requests, and must come before any is answered.
func (w *watch) close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.rest = nil
	if w.stop != nil {
		w.stop()
	}
	w.cancel()
}
