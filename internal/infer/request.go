// Package infer is the vocabulary that every layer shares: one request type,
// one response type and one set of error codes.
package infer

import (
	"context"
	"strconv"
	"time"

	"neso/internal/tensor"
)

// Latest asks for a model's highest ready version.
const Latest int64 = -1

// A Request asks one model for one inference.
//
// The caller owns the request and its input bytes, and keeps them alive and
// unchanged from submission until the final response. From then on no other
// layer touches them, so the caller may reuse both. Whoever keeps a string or a
// shape beyond that point clones it.
type Request struct {
	// Context ends when the caller no longer wants an answer. It is never nil.
	Context context.Context
	Model   string
	// Version may be Latest. The engine replaces it with the version it chose.
	Version int64
	ID      string
	// Inputs are in any order. The engine sorts them into the order of the
	// model's configuration and applies its reshapes.
	Inputs []tensor.Tensor
	// Outputs lists what the caller wants back; empty means everything.
	Outputs    []RequestedOutput
	Parameters Parameters
	Sequence   Sequence
	// Priority 1 is the highest; 0 means the model's default.
	Priority uint64
	// Timeout bounds the time in the queue, where the model allows it.
	Timeout time.Duration

	// Headers are the client's that are forwarded. The engine makes them Parameters.
	Headers Parameters
	// Trace is what the request is part of, if that is traced. From it the engine makes Step,
	// which is the request's own record.
	Trace Trace
	Step  Step

	// Origin is nil for a client's request.
	Origin *Origin

	// Sink receives the responses. A layer that needs to see them puts its own
	// in front before it passes the request on.
	Sink Sink
	// Blocking says that the submitter has nothing to do until it is answered, so
	// a scheduler may run the model on its goroutine and save two wake-ups.
	Blocking bool

	// Rows is the request's batch size, or 1 for a model that does not batch.
	// The engine sets it, with Received and Queued.
	Rows     int
	Received time.Time
	Queued   time.Time
	// Batch is nil until the request is handed to an instance.
	Batch *Batch
	// Cache is set by the response cache, before the final response.
	Cache CacheUse
}

// A RequestedOutput names an output that the caller wants.
type RequestedOutput struct {
	Name string
	// Classes, if positive, asks for the best so many classes in place of the scores.
	Classes int64
	// OnDevice lets the output stay on the card that made it.
	OnDevice bool
}

// A Sequence places a request in a stateful series. The zero value is none.
type Sequence struct {
	// ID is nil, a uint64 or a string.
	ID         any
	Start, End bool
}

// Wants reports whether the caller asked for the output.
func (r *Request) Wants(output string) bool {
	for i := range r.Outputs {
		if r.Outputs[i].Name == output {
			return true
		}
	}
	return len(r.Outputs) == 0
}

// WantsOnDevice reports whether the caller can take the output on a card.
func (r *Request) WantsOnDevice(output string) bool {
	for i := range r.Outputs {
		if r.Outputs[i].OnDevice && r.Outputs[i].Name == output {
			return true
		}
	}
	return false
}

// Answer sends r's only response, and hands the outputs over to its sink.
func (r *Request) Answer(outputs []tensor.Tensor) {
	r.Sink.Send(Response{Outputs: outputs, Final: true})
}

// Fail ends r with an error.
func (r *Request) Fail(err error) {
	r.Sink.Send(Response{Err: err, Final: true})
}

// ParseVersion reads a version as clients write it. Empty means Latest.
func ParseVersion(text string) (int64, error) {
	if text == "" {
		return Latest, nil
	}
	version, err := strconv.ParseInt(text, 10, 64)
	if err != nil || version < Latest {
		return 0, Invalidf("invalid model version %s: expected a whole number, or nothing for the latest", Quote(text))
	}
	return version, nil
}
