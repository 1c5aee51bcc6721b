package dynamic

import (
	"sync/atomic"
	"time"

	"neso/internal/infer"
	"neso/internal/sched/batcher"
)

// An entry follows one accepted request. It is the request's sink until the
// final response, which lets the scheduler order responses and tell which
// requests a panicking instance left unanswered.
type entry struct {
	request *infer.Request
	sink    infer.Sink // the submitter's
	admission
	rows    int
	bucket  int // of its length; set only under a latency target
	arrived time.Duration

	// Under the scheduler's lock.
	turn, expiry node
	comeback     node // while it is set aside
	triaged      bool // it has been set aside, which happens once
	queued       bool
	unwatch      func() bool // stops watching the request's context; may be nil
	// queuedIn is set if it had to wait, and its caller can give up.
	queuedIn *Scheduler

	// Set on leaving the queue.
	next     *entry // in the same batch
	ticket   *batcher.Ticket
	answered atomic.Bool
	failed   atomic.Bool
}

// A rank is a stretch of the queue. Without timeouts that DELAY, it is in order of arrival.
type rank struct {
	level uint64
	aside bool
}

func (e *entry) rank() rank { return rank{e.level, e.turn.minor&aside != 0} }

// Send implements infer.Sink.
func (e *entry) Send(response infer.Response) {
	if response.Final && e.answered.Swap(true) {
		response.Release()
		return
	}
	if response.Err != nil {
		e.failed.Store(true)
	}
	if response.Final && e.queuedIn != nil && e.request.Context.Err() != nil {
		e.queuedIn.gaveUp(e)
	}
	if e.ticket != nil {
		e.ticket.Send(response)
		return
	}
	e.forward(response)
}

func (e *entry) fail(err error) { e.Send(infer.Response{Err: err, Final: true}) }

func (e *entry) forward(response infer.Response) {
	if response.Final {
		e.request.Sink = e.sink // a reused request must not lead back here
	}
	e.sink.Send(response)
}
