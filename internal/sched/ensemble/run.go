package ensemble

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	"neso/internal/infer"
)

// A run is one request's way through the graph.
type run struct {
	*scheduler
	request *infer.Request
	demand  *demand
	// ctx is the steps'. It ends at the first failure, if others may then be running.
	ctx    context.Context
	cancel context.CancelFunc
	// heldOrigin is for the steps that a member waits for in memory, and origin for the rest.
	origin, heldOrigin *infer.Origin

	session      *session    // nil unless the request leaves a sequence open
	reachedState atomic.Bool // a stateful member has been called

	sending limiter // keeps the responses of parallel streams apart
	failure atomic.Pointer[error]
	// answer is the last response, kept back to carry the final flag.
	answer infer.Response
}

func (s *scheduler) newRun(r *infer.Request) *run {
	g := s.graph
	run := &run{scheduler: s, request: r, demand: g.everything, ctx: r.Context, cancel: func() {}, origin: r.Origin.Nested(s.namespace)}
	onDevice := slices.ContainsFunc(r.Outputs, func(output infer.RequestedOutput) bool { return output.OnDevice })
	if count := len(r.Outputs); onDevice || count > 0 && count < g.nodes[len(g.nodes)-1].inputs {
		run.demand = g.demandOf(r)
	}
	if g.forks {
		run.ctx, run.cancel = context.WithCancel(r.Context)
	}
	streams := g.first.exit().next != nil
	if streams {
		run.sending = newLimiter(1)
	}
	if streams || g.keeps(r.Sequence) {
		held := *run.origin
		held.HoldsMemory = true
		run.heldOrigin = &held
	}
	// To the statistics, each request is one execution that lasts as long as its steps.
	infer.NewBatch([]*infer.Request{r})
	return run
}

func (r *run) firstFrame() *frame {
	f := r.newFrame(r.graph.first, r.request.Sequence.ID)
	f.isLast = true
	f.ready = f.distribute(f.stage.sources, r.request.Inputs, nil)
	return f
}

// stepRequest returns a request that has all but its inputs and its sink.
func (r *run) stepRequest(n *node, sequence *infer.Sequence) *infer.Request {
	outer := r.request
	inner := &infer.Request{
		Context: r.ctx, Model: n.model, Version: n.version, ID: outer.ID, Outputs: r.demand.outputs[n.id],
		Parameters: outer.Parameters, Sequence: outer.Sequence, Priority: outer.Priority, Timeout: outer.Timeout,
		Origin: r.origin, Headers: outer.Headers, Trace: outer.Step,
	}
	if sequence != nil {
		inner.Sequence = *sequence
	}
	if n.keeps(inner.Sequence) {
		inner.Context = outer.Context // another step's failure must not end the sequence
	}
	if r.holdsMemoryAt(n) {
		inner.Origin = r.heldOrigin
	}
	return inner
}

// holdsMemoryAt reports whether a member may be unable to sleep until a step has run:
// one that streams to it, or one that has the sequence. Only the step that starts a
// sequence can wait for room without losing it.
func (r *run) holdsMemoryAt(n *node) bool {
	g, sequence := r.graph, r.request.Sequence
	return n.stage != g.first || g.keeps(sequence) && (!sequence.Start || n != g.firstStateful)
}

// fail keeps the first error, since the later ones follow from it. The message
// begins as Triton's does.
func (r *run) fail(at *node, cause error) {
	err := fmt.Errorf("in ensemble %s, %s: %w", r.model, at.label, cause)
	r.failure.CompareAndSwap(nil, &err)
	r.cancel()
}

// reaches reports whether the run may go on to a node.
func (r *run) reaches(n *node) bool {
	if r.failure.Load() != nil {
		return false
	}
	if err := r.ctx.Err(); err != nil {
		r.fail(n, fmt.Errorf("the caller gave up: %w", err))
		return false
	}
	return true
}

// finish sends the final response. No step may be running, as the caller then
// takes its inputs back.
func (r *run) finish() {
	r.cancel()
	if err := r.failure.Load(); err != nil {
		r.answer.Release()
		r.answer = infer.Response{Err: *err}
	}
	if r.session != nil {
		reached := r.reachedState.Load()
		r.sessions.leave(r.session, reached, reached && r.answer.Err != nil && r.request.Context.Err() != nil)
	}
	r.answer.Final = true
	r.request.Sink.Send(r.answer)
}
