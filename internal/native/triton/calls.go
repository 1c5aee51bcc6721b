package triton

import (
	"context"
	"strings"
	"unsafe"

	"neso/internal/infer"
	"neso/internal/tensor"
)

// call starts a request that the backend makes of a model.
func (h *Host) call(c *cCall) uintptr {
	r, err := h.requestOf(c)
	if err != nil {
		return h.giveError(err)
	}
	handle, version := c.request.handle, c.version
	r.Sink = infer.SinkFunc(func(response infer.Response) {
		if response.Final {
			go h.respond(handle, version, response) // a final Send must not block, and the backend may
		} else {
			h.respond(handle, version, response)
		}
	})
	var cancel func()
	r.Context, cancel = context.WithCancel(context.Background())
	h.mu.Lock()
	h.calls[handle] = cancel
	parent := h.parentOf(c)
	h.mu.Unlock()
	if err = h.server.Submit(r, parent); err != nil {
		h.endCall(handle)
	}
	return h.giveError(err)
}

// requestOf borrows c's inputs.
func (h *Host) requestOf(c *cCall) (*infer.Request, error) {
	made := &c.request
	r := &infer.Request{
		Model: strings.Clone(c.model), Version: c.version, ID: strings.Clone(made.id), Parameters: parametersFrom(made.parameters),
		Priority: made.priority, Timeout: infer.Microseconds(made.timeoutMicroseconds),
		Sequence: infer.Sequence{Start: made.flags&sequenceStart != 0, End: made.flags&sequenceEnd != 0},
	}
	if made.sequenceText != "" {
		r.Sequence.ID = strings.Clone(made.sequenceText)
	} else if made.sequenceNumber != 0 {
		r.Sequence.ID = made.sequenceNumber
	}
	for _, name := range made.outputs.items() {
		r.Outputs = append(r.Outputs, infer.RequestedOutput{Name: strings.Clone(name)})
	}
	for _, input := range made.inputs.items() {
		t := input.view()
		if t.OnDevice() && t.Type == tensor.Bytes { // the server reads the elements' lengths
			if err := h.fetch(&t); err != nil {
				return nil, err
			}
		}
		r.Inputs = append(r.Inputs, t)
	}
	return r, nil
}

// parentOf returns a request of the batch that a call is made for. The API does not say,
// so of a call from one of the backend's own threads that is known only if just one batch
// is open. It needs the lock.
func (h *Host) parentOf(c *cCall) (parent *infer.Request) {
	if p := h.pending[c.tracedParent]; p != nil && p.request != nil {
		return p.request
	}
	if in := h.instances[c.instance]; in != nil {
		return in.executing.Load()
	}
	for _, p := range h.pending {
		switch {
		case p.request == nil:
		case parent == nil:
			parent = p.request
		case parent.Batch != p.request.Batch:
			return nil
		}
	}
	return parent
}

func (h *Host) cancelCall(handle uint64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if cancel := h.calls[handle]; cancel != nil {
		cancel()
	}
}

func (h *Host) endCall(handle uint64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.calls[handle]()
	delete(h.calls, handle)
}

func (h *Host) respond(handle uint64, version int64, response infer.Response) {
	defer response.Release()
	outputs := make([]cTensor, len(response.Outputs))
	for i := range outputs {
		outputs[i] = tensorOf(&response.Outputs[i])
	}
	e := cEvent{handle: handle, outputs: listOf(outputs), parameters: listOf(appendParameters(nil, response.Parameters))}
	if response.Err != nil {
		e.err = new(errorOf(response.Err))
	}
	if !response.Final || len(outputs) > 0 || e.parameters.count > 0 || e.err != nil {
		e.flags = eventResponse
	}
	if response.Final {
		e.flags |= eventFinal
		h.endCall(handle) // first, as the backend may use its request again at once
	}
	invoke(h.fn.respond, uintptr(unsafe.Pointer(&e)), uintptr(version))
}
