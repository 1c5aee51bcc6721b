package triton

import (
	"cmp"

	"neso/internal/infer"
	"neso/internal/tensor"
)

// A pending is a request that the backend has yet to answer or to release.
type pending struct {
	request  *infer.Request  // nil once answered
	borrowed []tensor.Tensor // inputs that the backend may read, even after that
}

// admit gives b's requests handles in a row, and returns the first.
func (h *Host) admit(b *infer.Batch) uint64 {
	all := make([]pending, len(b.Requests))
	h.mu.Lock()
	defer h.mu.Unlock()
	first := h.lastHandle + 1
	for i, r := range b.Requests {
		p := &all[i]
		p.request = r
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
		r, released := h.advance(e)
		tensor.ReleaseAll(released)
		if e.flags&(eventResponse|eventFinal) == 0 {
			continue
		}
		if response := h.responseOf(e); r != nil {
			r.Sink.Send(response)
		} else {
			response.Release()
		}
	}
}

// advance notes an event. It returns the request unless that had been answered, and the
// inputs that are no longer needed.
func (h *Host) advance(e *cEvent) (r *infer.Request, released []tensor.Tensor) {
	h.mu.Lock()
	defer h.mu.Unlock()
	p := h.pending[e.handle]
	if p == nil {
		return nil, nil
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
	return r, released
}

// responseOf borrows e's outputs.
func (h *Host) responseOf(e *cEvent) infer.Response {
	response := infer.Response{
		Outputs: make([]tensor.Tensor, 0, e.outputs.count), Parameters: parametersFrom(e.parameters),
		Err: e.err.toGo(), Final: e.flags&eventFinal != 0,
	}
	for _, output := range e.outputs.items() {
		response.Outputs = append(response.Outputs, output.view())
		t := &response.Outputs[len(response.Outputs)-1]
		if output.buffer.token != 0 {
			t.Block = h.takeBack(output.buffer.token)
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
