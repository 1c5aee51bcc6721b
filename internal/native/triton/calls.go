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
	handle := c.request.handle
	r.Sink = &callSink{host: h, handle: handle, request: r}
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

// A callSink passes a call's responses to the backend.
type callSink struct {
	host     *Host
	handle   uint64
	request  *infer.Request
	streamed bool // a response has come that was not final
}

func (s *callSink) Send(response infer.Response) {
	if response.Final {
		go s.respond(response) // a final Send must not block, and the backend may
		return
	}
	s.streamed = true
	s.respond(response)
}

// endsStream tells the bare end of a stream from a plain model's answer that has no outputs.
func (s *callSink) endsStream(response *infer.Response) bool {
	if !response.Final || len(response.Outputs)+len(response.Parameters) > 0 || response.Err != nil {
		return false
	}
	if s.streamed {
		return true
	}
	decoupled, _ := s.host.server.Ask(Question{Topic: AskModelDecoupled, Model: s.request.Model, Version: s.request.Version}) // an empty response suits either
	return decoupled.Yes
}

func (s *callSink) respond(response infer.Response) {
	defer response.Release()
	outputs := make([]cTensor, len(response.Outputs))
	for i := range outputs {
		outputs[i] = tensorOf(&response.Outputs[i])
	}
	e := cEvent{handle: s.handle, outputs: listOf(outputs), parameters: listOf(appendParameters(nil, response.Parameters))}
	if response.Err != nil {
		e.err = new(errorOf(response.Err))
	}
	if !s.endsStream(&response) {
		e.flags = eventResponse
	}
	if response.Final {
		e.flags |= eventFinal
		s.host.endCall(s.handle) // first, as the backend may use its request again at once
	}
	invoke(s.host.fn.respond, uintptr(unsafe.Pointer(&e)), uintptr(s.request.Version))
}
