package grpcapi

import (
	"context"
	"strings"
	"time"

	"google.golang.org/grpc/metadata"

	"neso/internal/api"
	"neso/internal/infer"
	"neso/internal/trace"
)

// forwarded returns the call's metadata that models are to see. Binary values are not
// text, which parameters are, and pseudo-headers are not the client's.
func (s *Server) forwarded(ctx context.Context) infer.Parameters {
	if s.forwardHeaders == nil {
		return nil
	}
	all, _ := metadata.FromIncomingContext(ctx)
	return api.ForwardedHeaders(func(yield func(name, value string) bool) {
		for name, values := range all {
			if len(values) > 0 && !strings.HasPrefix(name, ":") && !strings.HasSuffix(name, "-bin") && !yield(name, values[len(values)-1]) {
				return
			}
		}
	}, s.forwardHeaders, s.keeper.gate)
}

// beginTrace returns nil if r is not traced. Otherwise the trace must be ended.
func (s *Server) beginTrace(r *infer.Request, model string, at time.Time) *trace.Call {
	tracer := s.settings.Tracer
	if !tracer.On() {
		return nil
	}
	header := func(name string) string { return strings.Join(metadata.ValueFromIncomingContext(r.Context, name), ",") }
	call := tracer.Begin(trace.Arrival{Protocol: trace.GRPC, At: at, Model: model, Parent: header(trace.ParentHeader), State: header(trace.StateHeader)})
	if call != nil {
		r.Trace = call
	}
	return call
}

// A streamTrace ends with its request's final reply, or with the stream if that is never written.
type streamTrace struct {
	call    *trace.Call
	unwatch func() bool
}

func (st *stream) beginTrace(c *streamCall) {
	if call := st.server.beginTrace(&c.request, c.in.ModelName, time.Time{}); call != nil {
		c.trace = &streamTrace{call, context.AfterFunc(st.ctx, call.End)}
	}
}

// sent is told of each reply that was written. t may be nil.
func (t *streamTrace) sent(r *reply) {
	if t == nil {
		return
	}
	if t.call.Fail(r.Err); r.Final {
		t.unwatch()
		t.call.End()
	}
}
