package client

import (
	"context"
	"fmt"
	"iter"
)

// A Response is a model's answer. It and its tensors are the caller's to keep.
type Response struct {
	Model, Version string
	// ID is the request's.
	ID      string
	Outputs []Tensor
	// Parameters are the model's, if any. Each is a string, a bool, an int64, a uint64 or a float64.
	Parameters map[string]any
	// Final is set by [Stream.Recv] alone, on the last response to a request.
	Final bool
}

// Tensor returns the output with a name, and whether there is one.
func (r *Response) Tensor(name string) (Tensor, bool) {
	for _, t := range r.Outputs {
		if t.Name == name {
			return t, true
		}
	}
	return Tensor{}, false
}

// Output returns the [Values] of the output with a name.
func Output[T Element](r *Response, name string) ([]T, error) {
	t, ok := r.Tensor(name)
	if !ok {
		var others []string
		for _, t := range r.Outputs {
			others = append(others, t.Name)
		}
		return nil, about(r.Model, failure(ErrNotFound, "the response has no output %q; it has %q", name, others))
	}
	values, err := Values[T](t)
	return values, about(r.Model, err)
}

// check is for what a server sent.
func (r *Response) check() error {
	for i := range r.Outputs {
		if _, err := r.Outputs[i].count(); err != nil {
			return fmt.Errorf("output %q: %w", r.Outputs[i].Name, err)
		}
	}
	return nil
}

// Infer sends a request and returns its response. A decoupled model needs [Client.InferStream].
func (c *Client) Infer(ctx context.Context, r *Request) (*Response, error) {
	response, err := c.transport.infer(ctx, r)
	return response, about(r.Model, err)
}

// InferStream sends a request when the loop over it begins, and yields each response as it comes.
// An error is the last thing yielded. Leaving the loop early cancels the request. It is for
// decoupled models, which give any number of responses, but works with any.
//
// Over HTTP it reads the model's metadata and then calls generate_stream, which carries only the
// values of tensors. Outputs then come as vectors, text must be UTF-8, and a request that the
// route cannot express, such as one in a sequence, fails with [ErrUnsupported].
func (c *Client) InferStream(ctx context.Context, r *Request) iter.Seq2[*Response, error] {
	return func(yield func(*Response, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		if err := c.transport.inferStream(ctx, r, func(response *Response) bool { return yield(response, nil) }); err != nil {
			yield(nil, about(r.Model, err))
		}
	}
}

// setParameter skips a nil value, which is of a type that the protocol does not have.
func (r *Response) setParameter(key string, value any) {
	if value == nil {
		return
	}
	if r.Parameters == nil {
		r.Parameters = map[string]any{}
	}
	r.Parameters[key] = value
}

func (r *Response) empty() bool { return len(r.Outputs) == 0 && len(r.Parameters) == 0 }
