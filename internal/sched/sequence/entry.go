package sequence

import (
	"context"
	"sync/atomic"
	"time"

	"neso/internal/infer"
)

// A stage is how far a request has come.
type stage uint8

const (
	queued stage = iota
	running
	dropped // failed without running
)

// An entry follows one accepted request, or one row of padding.
type entry struct {
	scheduler *Scheduler
	request   *infer.Request // the caller's; nil for padding, as sequence is
	sequence  *sequence
	// fed is the copy that the instance gets, with the model's control and state
	// tensors and the entry for its sink. The caller's request never shows those.
	fed     infer.Request
	arrived time.Duration

	// Written under the scheduler's lock, before the request runs.
	stage   stage
	unwatch func() bool // stops watching the request's context; may be nil
	next    infer.Sink

	failed   bool // some response has been an error
	answered atomic.Bool
}

func (e *entry) watch() {
	if ctx := e.request.Context; ctx.Done() != nil {
		e.unwatch = context.AfterFunc(ctx, func() { e.scheduler.abandon(ctx, e) })
	}
}

func (e *entry) stopWatching() {
	if e.unwatch != nil {
		e.unwatch()
	}
}

// reject answers a dropped request.
func (e *entry) reject(err error) {
	e.stopWatching()
	e.request.Fail(err)
}

// newPadding returns a row that keeps the later rows of like's batch in place.
func (s *Scheduler) newPadding(like *infer.Request) *entry {
	// Nothing else keeps the instance open until it has answered. A decoupled model
	// is not waited for, as it may well ignore a row that is not ready.
	if !s.decoupled {
		s.executing.Add(1)
	}
	return &entry{scheduler: s, fed: s.feed.padding(like)}
}

// Send implements infer.Sink for the instance.
func (e *entry) Send(response infer.Response) {
	s, q := e.scheduler, e.sequence
	if e.answered.Load() || response.Final && e.answered.Swap(true) {
		response.Release()
		return
	}
	if q == nil {
		if response.Release(); response.Final && !s.decoupled {
			s.executing.Done()
		}
		return
	}

	if len(s.feed.states) > 0 && !e.takeState(&response) {
		return
	}
	if response.Final {
		e.stopWatching()
		if ctx := e.request.Context; ctx.Err() != nil {
			s.abandon(ctx, e)
		}
		// The turn passes only after the response, which the next must not overtake.
		defer s.finish(e)
	}
	e.next.Send(response)
}

// takeState takes the new state out of a response, and reports whether anything
// is left to pass on. The state changes only when the whole request has succeeded.
func (e *entry) takeState(response *infer.Response) bool {
	state, hadOutputs := e.sequence.state, len(response.Outputs) > 0
	if response.Err == nil {
		response.Outputs, response.Err = e.scheduler.feed.extract(response.Outputs, e.request, state)
	}
	if response.Err != nil {
		response.Release()
		response.Outputs, e.failed = nil, true
	}
	if response.Final {
		for i := range state {
			state[i].conclude(!e.failed)
		}
	}
	return response.Final || response.Err != nil || !hadOutputs || len(response.Outputs)+len(response.Parameters) > 0
}

func (s *Scheduler) finish(e *entry) {
	s.mu.Lock()
	q := e.sequence
	q.unanswered--
	if q.turn == e {
		q.turn = nil
	}
	s.review(q, s.now())
	s.settle(nil)
}
