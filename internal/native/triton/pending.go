package triton

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"neso/internal/infer"
	"neso/internal/tensor"
)

// A pending is a request that the backend has yet to answer or to release.
type pending struct {
	decoupled bool
	// early is what a model that is not decoupled sent ahead of its final flag.
	early *infer.Response

	// Under the host's lock.
	request  *infer.Request  // nil once answered
	borrowed []tensor.Tensor // inputs that the backend may read, even after that
}

// admit gives b's requests handles in a row, and returns the first.
func (h *Host) admit(b *infer.Batch, decoupled bool) uint64 {
	all := make([]pending, len(b.Requests))
	h.mu.Lock()
	defer h.mu.Unlock()
	first := h.lastHandle + 1
	for i, r := range b.Requests {
		p := &all[i]
		p.request, p.decoupled = r, decoupled
		for _, input := range r.Inputs {
			if input.Block != nil {
				input.Retain()
				p.borrowed = append(p.borrowed, input)
			}
		}
		h.pending[h.newHandle()] = p
	}
	return first
}

func (h *Host) cancelled(handle uint64) uint64 {
	h.mu.Lock()
	defer h.mu.Unlock()
	p := h.pending[handle]
	return flag(p == nil || p.request == nil || p.request.Context.Err() != nil)
}

func (h *Host) deliver(first *cEvent, count uint64) {
	events := list[cEvent]{first, count}.items()
	for i := range events {
		e := &events[i]
		p, r, released := h.advance(e)
		tensor.ReleaseAll(released)
		if e.flags&(eventResponse|eventFinal) == 0 {
			continue
		}
		response := h.responseOf(e)
		switch {
		case r == nil:
			response.Release()
		case p.decoupled:
			r.Sink.Send(response)
		default:
			h.answerOnce(p, r, response, e.flags&eventResponse != 0)
		}
	}
}

// advance notes an event. It returns the request unless that had been answered, and the
// inputs that are no longer needed.
func (h *Host) advance(e *cEvent) (p *pending, r *infer.Request, released []tensor.Tensor) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if p = h.pending[e.handle]; p == nil {
		return nil, nil, nil
	}
	if r = p.request; e.flags&eventFinal != 0 {
		p.request = nil
	}
	if e.flags&eventReleased != 0 {
		released, p.borrowed = p.borrowed, nil
	}
	if p.request == nil && p.borrowed == nil {
		delete(h.pending, e.handle)
	}
	return p, r, released
}

// responseOf borrows e's outputs.
func (h *Host) responseOf(e *cEvent) infer.Response {
	response := infer.Response{
		Outputs: make([]tensor.Tensor, e.outputs.count), Parameters: parametersFrom(e.parameters),
		Err: e.err.toGo(), Final: e.flags&eventFinal != 0,
	}
	outputs := e.outputs.items()
	for i := range outputs {
		t := &response.Outputs[i]
		if *t = outputs[i].view(); outputs[i].buffer.token != 0 {
			t.Block = h.takeBack(outputs[i].buffer.token)
		}
		if t.OnDevice() && t.Type == tensor.Bytes { // the server reads the elements' lengths
			response.Err = cmp.Or(response.Err, h.fetch(t))
		}
	}
	if response.Err != nil {
		response.Release()
		response.Outputs = nil
	}
	return response
}

var (
	errNoResponse    = errors.New("the backend ended the request without a response")
	errManyResponses = errors.New("the backend sent several responses to one request; give its model model_transaction_policy { decoupled: true }")
)

// answerOnce gives the caller of a model that is not decoupled one response, and that one final.
func (h *Host) answerOnce(p *pending, r *infer.Request, response infer.Response, isResponse bool) {
	switch early := p.early; {
	case early != nil && isResponse:
		early.Release()
		response.Release()
		response = infer.Response{Err: errManyResponses, Final: response.Final}
	case early != nil:
		response.Outputs, response.Parameters, response.Err = append(early.Outputs, response.Outputs...), early.Parameters, early.Err
	case !isResponse:
		response.Release()
		response = infer.Response{Err: errNoResponse, Final: true}
	}
	if response.Final {
		r.Sink.Send(response)
		return
	}
	for i := range response.Outputs {
		t := &response.Outputs[i]
		if t.Name, t.Shape = strings.Clone(t.Name), slices.Clone(t.Shape); t.Block == nil {
			t.Data = slices.Clone(t.Data)
		}
	}
	p.early = new(response)
}
