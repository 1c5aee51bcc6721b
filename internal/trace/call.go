package trace

import (
	"context"
	"strings"
	"sync"
	"time"

	oteltrace "go.opentelemetry.io/otel/trace"

	"neso/internal/infer"
)

// A Protocol has Triton's names for the start and end of receiving, and of sending.
type Protocol [4]string

// The protocols.
var (
	HTTP = &Protocol{"HTTP_RECV_START", "HTTP_RECV_END", "HTTP_SEND_START", "HTTP_SEND_END"}
	GRPC = &Protocol{"GRPC_WAITREAD_START", "GRPC_WAITREAD_END", "GRPC_SEND_START", "GRPC_SEND_END"}
)

// The headers of W3C's trace context, which are the only ones that a trace reads.
const (
	ParentHeader = "traceparent"
	StateHeader  = "tracestate"
)

// An Arrival describes a client's call.
type Arrival struct {
	Protocol *Protocol
	// At is when the server began to read it. Zero means now.
	At time.Time
	// Model is empty if only the body says which. Sampling then waits for its first request.
	Model string
	// Parent and State are the headers' values.
	Parent, State string
}

// A Call is the trace of one client's call. It is complete when it and all its steps have ended.
type Call struct {
	tracer   *Tracer
	protocol *Protocol
	began    time.Time
	caller   context.Context // has the caller's span, if there is one

	mu sync.Mutex
	// sampler is nil for a call that is undecided, or else was passed over.
	sampler *sampler
	decided bool
	id      uint64 // which its first step shares
	model   string
	span    oteltrace.Span
	steps   []*step // kept for the file only
	open    int     // steps
	size    int     // of the steps' tensors
	err     error
	// received is when its first request reached the engine, and answered when the last was done.
	received, answered, ended time.Time
}

// Begin returns nil for a call that is not traced. Otherwise End must follow.
func (t *Tracer) Begin(a Arrival) *Call {
	caller := t.spans.extract(a.Parent, a.State)
	var s *sampler
	if a.Model != "" {
		if s = t.sample(caller, a.Model); s == nil {
			return nil
		}
	}
	c := &Call{tracer: t, protocol: a.Protocol, began: a.At, caller: caller}
	if c.began.IsZero() {
		c.began = time.Now()
	}
	if s != nil {
		c.start(s, a.Model)
	}
	return c
}

func (t *Tracer) sample(caller context.Context, model string) *sampler {
	if s := t.scopes.Load().of(model); s.sample(oteltrace.SpanContextFromContext(caller).IsValid()) {
		return s
	}
	return nil
}

// start takes the decision on c, which is a sampler or nil.
func (c *Call) start(s *sampler, model string) {
	if c.sampler, c.decided = s, true; s == nil {
		return
	}
	c.id, c.model = c.tracer.lastID.Add(1), keep(model)
	if spans := c.tracer.spans; spans != nil {
		c.span = spans.startCall(c)
	}
}

// Follow implements infer.Trace.
func (c *Call) Follow(r *infer.Request, ensemble bool) infer.Step { return c.follow(r, ensemble, nil) }

// follow adds a step below parent, which is nil for one that the client asked for.
func (c *Call) follow(r *infer.Request, ensemble bool, parent *step) infer.Step {
	c.mu.Lock()
	if !c.decided && c.ended.IsZero() {
		c.start(c.tracer.sample(c.caller, r.Model), r.Model)
	}
	if c.sampler == nil || c.complete() {
		c.mu.Unlock()
		return nil
	}
	s := &step{call: c, id: c.id, model: keep(r.Model), version: r.Version, requestID: keep(r.ID), ensemble: ensemble, received: r.Received}
	switch {
	case parent != nil:
		s.id, s.parentID = c.tracer.lastID.Add(1), parent.id
	case c.received.IsZero():
		c.received = r.Received
	default: // a further prompt of one call
		s.id, s.parentID = c.tracer.lastID.Add(1), c.id
	}
	if c.open++; c.tracer.files != nil {
		c.steps = append(c.steps, s)
	}
	s.top = parent == nil
	c.mu.Unlock()

	if spans := c.tracer.spans; spans != nil {
		above := c.span
		if parent != nil {
			above = parent.span
		}
		s.span = spans.startStep(s, above)
	}
	s.addTensors("TENSOR_QUEUE_INPUT", r.Inputs)
	return s
}

func (c *Call) endStep(s *step) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if s.top {
		c.answered = latest(c.answered, s.ended)
		c.fail(s.err)
	}
	if c.open--; c.complete() {
		c.sampler.finish(c)
	}
}

func (c *Call) complete() bool { return c.open == 0 && !c.ended.IsZero() }

// Fail notes why the call failed, unless err is nil or there was an earlier one.
func (c *Call) Fail(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.fail(err)
}

func (c *Call) fail(err error) {
	if c.err == nil {
		c.err = err
	}
}

// End says that the last reply is written, or never will be. Only the first call counts.
func (c *Call) End() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.ended.IsZero() {
		return
	}
	if c.ended = time.Now(); c.sampler == nil {
		return
	}
	if c.span != nil {
		endSpan(c.span, c.stamps(), c.err)
	}
	if c.complete() {
		c.sampler.finish(c)
	}
}

// A stamp is a moment under Triton's name for it.
type stamp struct {
	name string
	at   time.Time
}

// stamps never go back in time, which Triton's summary would refuse.
func (c *Call) stamps() []stamp {
	received, answered := c.received, c.answered
	if received.IsZero() {
		received = c.ended
	}
	if answered.IsZero() || answered.After(c.ended) {
		answered = c.ended
	}
	p := c.protocol
	return []stamp{{p[0], c.began}, {p[1], received}, {"INFER_RESPONSE_COMPLETE", answered}, {p[2], answered}, {p[3], c.ended}}
}

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// keep copies a client's text, within bounds. One byte that is not UTF-8 would keep a
// whole batch of spans from being sent.
func keep(text string) string {
	const limit = 2048
	return strings.Clone(strings.ToValidUTF8(text[:min(len(text), limit)], "\uFFFD"))
}
