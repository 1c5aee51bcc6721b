package infer

import "neso/internal/tensor"

// A Response carries outputs, an error, or only the Final flag.
type Response struct {
	// Outputs, the slice included, belong to the sink, which must release them.
	// They share no heap bytes with the request's inputs.
	Outputs    []tensor.Tensor
	Parameters Parameters
	Err        error
	// Final marks a request's last response. Every accepted request gets exactly
	// one, even when it is cancelled.
	Final bool
}

// Release gives up the outputs' bytes.
func (r *Response) Release() { tensor.ReleaseAll(r.Outputs) }

// A Sink receives one request's responses, one at a time, on any goroutine and
// possibly before the request's submission returns.
//
// A final Send does not block: it runs on an instance's time. Earlier ones may,
// until the request's context ends, to hold back a model that streams.
type Sink interface {
	Send(Response)
}

// SinkFunc makes a function a Sink.
type SinkFunc func(Response)

// Send calls f.
func (f SinkFunc) Send(r Response) { f(r) }
