package httpapi

import (
	"iter"
	"strings"

	"neso/internal/api"
	"neso/internal/trace"
)

// withCaller gives an inference route's request its trace and its forwarded headers. The
// trace ends when the exchange is released, which is once the response is written.
func withCaller(serve handler) handler {
	return func(x *exchange) error {
		options, header := &x.server.options, &x.http.Request.Header
		if options.ForwardHeaders != nil {
			x.request.Headers = api.ForwardedHeaders(fields(string(header.RawHeaders())), options.ForwardHeaders, options.Access)
		}
		if tracer := options.Settings.Tracer; tracer.On() {
			x.trace = tracer.Begin(trace.Arrival{
				Protocol: trace.HTTP, Model: x.model,
				Parent: string(header.Peek(trace.ParentHeader)), State: string(header.Peek(trace.StateHeader)),
			})
		}
		if x.trace == nil {
			return serve(x)
		}
		x.request.Trace = x.trace
		err := serve(x)
		x.trace.Fail(err)
		return err
	}
}

func (x *exchange) endTrace() {
	if x.trace != nil {
		x.trace.End()
		x.trace = nil
	}
}

// fields yields a block's headers as the client spelt them, which is how models look for
// them. fasthttp's own iterators change their case.
func fields(block string) iter.Seq2[string, string] {
	return func(yield func(name, value string) bool) {
		for line := range strings.Lines(block) {
			// A name with a blank is the rest of a folded line, or a stand-in for another.
			name, value, ok := strings.Cut(line, ":")
			if ok && name != "" && !strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || r > '~' }) && !yield(name, strings.Trim(value, " \t\r\n")) {
				return
			}
		}
	}
}
