package infer

import (
	"time"

	"neso/internal/tensor"
)

// A Trace is a place in a sampled request's record: a client's call, or a request to
// a model that others are made for.
type Trace interface {
	// Follow begins the record of a request that is about to be queued. It returns nil
	// if there is to be none. An ensemble has steps, and no compute of its own.
	Follow(r *Request, ensemble bool) Step
}

// A Step records one request to one model. It keeps nothing that it is shown.
type Step interface {
	Trace
	// Context is the W3C trace context as a JSON object, or empty if there is none.
	Context() string
	// Join is called while all of b's requests are still alive, if the step's is the
	// first of them that is traced.
	Join(b *Batch)
	// Note adds a moment that the model names. It is quick, and may overlap Respond.
	Note(activity string, at time.Time)
	Respond(outputs []tensor.Tensor)
	End(r *Request, err error)
}
