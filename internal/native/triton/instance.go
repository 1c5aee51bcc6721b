package triton

import (
	"sync/atomic"
	"time"
	"unsafe"

	"neso/internal/infer"
	"neso/internal/tensor"
)

// An InstanceSpec says which instance to make.
type InstanceSpec struct {
	Name    string
	Kind    Kind
	Device  int
	Passive bool
	// HostPolicy is {"NAME":{...}}.
	HostPolicy       string
	Profiles         []string
	SecondaryDevices []SecondaryDevice

	// These are the model's.
	Decoupled bool
	Outputs   []string
	States    []State
	// Iterative lets the backend reschedule a request, which then has NotStarting, if that
	// is set, in place of the input of its name.
	Iterative   bool
	NotStarting *tensor.Tensor
}

// An Instance is initialized, executed and closed on one thread, which is the caller's to keep.
type Instance struct {
	host      *Host
	handle    uint64
	address   uintptr
	executing atomic.Pointer[infer.Request] // one of the present batch

	// Reused from one batch to the next.
	requests   []cRequest
	inputs     []cTensor
	outputs    []string
	parameters []cParameter
}

// NewInstance runs the backend's initializer for one.
func (m *Model) NewInstance(spec InstanceSpec) (*Instance, error) {
	h := m.host
	h.mu.Lock()
	in := &Instance{host: h, handle: h.newHandle()}
	h.mu.Unlock()
	if spec.Kind == KindGPU {
		h.usesCards.Store(true)
	}
	converted := cInstanceSpec{
		handle: in.handle, name: spec.Name, kind: spec.Kind, device: int64(spec.Device), passive: flag(spec.Passive),
		hostPolicy: spec.HostPolicy, profiles: listOf(spec.Profiles), secondaryDevices: listOf(spec.SecondaryDevices),
		decoupled: flag(spec.Decoupled), outputs: listOf(spec.Outputs), states: listOf(spec.States), iterative: flag(spec.Iterative),
	}
	if spec.NotStarting != nil {
		converted.notStarting = new(tensorOf(spec.NotStarting))
	}
	if err := h.takeError(invoke(h.fn.instanceOpen, m.address, uintptr(unsafe.Pointer(&converted)), uintptr(unsafe.Pointer(&in.address)))); err != nil {
		return nil, err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.instances[in.handle] = in
	return in, nil
}

// Ready may be called on any thread.
func (in *Instance) Ready() error {
	return in.host.takeError(invoke(in.host.fn.instanceReady, in.address))
}

// Close runs the backend's finalizer.
func (in *Instance) Close() error {
	h := in.host
	h.mu.Lock()
	delete(h.instances, in.handle)
	h.mu.Unlock()
	return h.takeError(invoke(h.fn.instanceClose, in.address))
}

// Execute is backend.Instance's, but for one thing: outputs are the backend's own memory,
// so a sink must have done with them when it returns, as that of a worker's link has.
func (in *Instance) Execute(b *infer.Batch) {
	h := in.host
	firstHandle := h.admit(b)
	for i, r := range b.Requests {
		in.add(r, firstHandle+uint64(i))
	}

	in.executing.Store(b.Requests[0])
	began := time.Now()
	outcome := (*cOutcome)(unsafe.Pointer(invoke(h.fn.execute, in.address, uintptr(unsafe.Pointer(&in.requests[0])), uintptr(len(in.requests)))))
	in.executing.Store(nil)
	in.requests, in.inputs, in.outputs, in.parameters = emptied(in.requests), emptied(in.inputs), emptied(in.outputs), emptied(in.parameters)

	if outcome.computeEnd != 0 {
		b.ComputeStart, b.ComputeEnd = began.Add(time.Duration(outcome.computeStart)), began.Add(time.Duration(outcome.computeEnd))
	}
	h.deliver(outcome.events.data, outcome.events.count)
}

// emptied lets go of what the items point to.
func emptied[T any](items []T) []T {
	clear(items)
	return items[:0]
}

// add describes a request. If a slice grows, earlier requests keep its old array.
func (in *Instance) add(r *infer.Request, handle uint64) {
	inputs, outputs, parameters := len(in.inputs), len(in.outputs), len(in.parameters)
	for i := range r.Inputs {
		input := tensorOf(&r.Inputs[i])
		if r.Inputs[i].Block != nil { // the rest are small, and a copy saves keeping track of them
			input.buffer.token = handle
		}
		in.inputs = append(in.inputs, input)
	}
	for _, output := range r.Outputs {
		in.outputs = append(in.outputs, output.Name)
	}
	in.parameters = appendParameters(in.parameters, r.Parameters)

	traceContext, traced := in.host.server.TraceContext(r)
	converted := cRequest{
		handle: handle, id: r.ID,
		inputs: listOf(in.inputs[inputs:]), outputs: listOf(in.outputs[outputs:]), parameters: listOf(in.parameters[parameters:]),
		flags:    flag(r.Sequence.Start)*sequenceStart | flag(r.Sequence.End)*sequenceEnd,
		priority: r.Priority, timeoutMicroseconds: uint64(r.Timeout.Microseconds()),
		traced: flag(traced), traceContext: traceContext,
	}
	converted.sequenceNumber, _ = r.Sequence.ID.(uint64)
	converted.sequenceText, _ = r.Sequence.ID.(string)
	in.requests = append(in.requests, converted)
}
