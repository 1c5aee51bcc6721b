package shm

import (
	"context"
	"fmt"
	"sync"

	"neso/internal/infer"
	"neso/internal/tensor"
)

// The parameters by which a tensor names its place.
const (
	RegionKey = "shared_memory_region"
	OffsetKey = "shared_memory_offset"
	SizeKey   = "shared_memory_byte_size"
)

// A Span is the place of one of a request's tensors, as its client stated it.
type Span struct {
	// Output and Index say which: Index is in the request's Outputs, or else its Inputs.
	Output bool
	Index  int

	Region       string
	Offset, Size uint64
	HasSize      bool
}

// A Budget is a request's share of the memory for requests.
type Budget interface {
	Add(bytes int)
	Admit(infer.Sequence) error
}

// A Transfer holds the copies of one request's inputs and the regions for its outputs.
// A nil one has neither.
type Transfer struct {
	registry *Registry
	ctx      context.Context // the request's
	model    string
	size     int

	mu      sync.Mutex // a stream may close a transfer while it writes an earlier response
	closed  bool
	buffers []*[]byte
	onCard  []tensor.Tensor
	targets []target
}

type target struct {
	output string
	region *region
	memory []byte
}

// Begin copies r's inputs out of their regions, and holds those of its outputs. The
// caller closes the transfer once r has had its final response, or has been refused.
// There is no transfer without spans.
func (g *Registry) Begin(r *infer.Request, spans []Span, budget Budget) (*Transfer, error) {
	if len(spans) == 0 {
		return nil, nil
	}
	t := &Transfer{registry: g, ctx: r.Context, model: r.Model}
	for _, span := range spans {
		var role, name string
		var err error
		if span.Output {
			role, name, err = "output", r.Outputs[span.Index].Name, t.addOutput(&r.Outputs[span.Index], span)
		} else {
			role, name, err = "input", r.Inputs[span.Index].Name, t.addInput(r, span, budget)
		}
		if err != nil {
			t.Close()
			return nil, fmt.Errorf("model %s: %s %s: %w", infer.Quote(r.Model), role, infer.Quote(name), err)
		}
	}
	return t, nil
}

// locate holds a span's region, and returns the span's part of its memory.
func (g *Registry) locate(span Span) (*region, []byte, error) {
	if g == nil {
		return nil, nil, errOff
	}
	if !span.HasSize {
		return nil, nil, infer.Invalidf("'%s' must be specified along with '%s'", SizeKey, RegionKey)
	}
	r := g.hold(span.Region)
	if r == nil {
		return nil, nil, infer.Errorf(infer.NotFound, "Unable to find shared memory region: %s; register it first", infer.Quote(span.Region))
	}
	if !within(span.Offset, span.Size, r.Size) {
		g.release(r)
		return nil, nil, infer.Invalidf("Invalid offset + byte size for shared memory region: %s; it has %d bytes, and the request wants %d from offset %d",
			infer.Quote(r.Name), r.Size, span.Size, span.Offset)
	}
	return r, r.memory[span.Offset:][:span.Size], nil
}

func (t *Transfer) addInput(request *infer.Request, span Span, budget Budget) error {
	input := &request.Inputs[span.Index]
	r, from, err := t.registry.locate(span)
	if err != nil {
		return err
	}
	defer t.registry.release(r)
	// Counted first: a small message can ask for a long copy, and many would begin during it.
	t.size += len(from)
	budget.Add(len(from))
	if err := budget.Admit(request.Sequence); err != nil {
		return err
	}

	// The engine reads the lengths in a BYTES tensor, so that comes to the host.
	if r.card != nil && input.Type != tensor.Bytes && len(from) > 0 {
		err := r.readOnCard(input, from)
		t.onCard = append(t.onCard, *input)
		return err
	}
	buffer, err := takeBuffer(len(from))
	if err != nil {
		return err
	}
	t.buffers = append(t.buffers, buffer)
	input.Data = (*buffer)[:len(from):len(from)]
	return r.read(input.Data, from)
}

func (t *Transfer) addOutput(output *infer.RequestedOutput, span Span) error {
	r, to, err := t.registry.locate(span)
	if err != nil {
		return err
	}
	t.targets = append(t.targets, target{output.Name, r, to})
	if output.Classes > 0 {
		return infer.Invalidf("cannot set both '%s' and 'classification'; take the classes in the response", RegionKey)
	}
	output.OnDevice = r.card != nil
	return nil
}

// InputBytes is the size of the copies that t holds.
func (t *Transfer) InputBytes() int {
	if t == nil {
		return 0
	}
	return t.size
}

// Finish is Write and Close for the results of an infer.Invoker's Infer.
func (t *Transfer) Finish(response *infer.Response, err error) error {
	if t == nil {
		return err
	}
	defer t.Close()
	if err != nil {
		return err
	}
	return t.Write(response)
}

// Write copies to their regions the outputs that have one, and releases those, which
// leaves them a name, a type and a shape. If it fails, the response has no outputs.
func (t *Transfer) Write(response *infer.Response) error {
	if t == nil {
		return nil
	}
	if err := t.write(response.Outputs); err != nil {
		response.Release()
		response.Outputs = nil
		return fmt.Errorf("model %s: %w", infer.Quote(t.model), err)
	}
	return nil
}

// write changes no region unless every output fits.
func (t *Transfer) write(outputs []tensor.Tensor) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	// A client that has given up may have put its next request in the same place.
	if t.closed || t.ctx.Err() != nil {
		return infer.Errorf(infer.Cancelled, "the request has ended")
	}
	for _, to := range t.targets {
		if output := tensor.Find(outputs, to.output); output != nil && len(output.Data) > len(to.memory) {
			return infer.Invalidf("shared memory size specified with the request for output %s (%d bytes) should be at least %d bytes to hold the results",
				infer.Quote(to.output), len(to.memory), len(output.Data))
		}
	}
	for _, to := range t.targets {
		if output := tensor.Find(outputs, to.output); output != nil {
			if err := to.region.write(to.memory, output); err != nil {
				return fmt.Errorf("output %s: %w", infer.Quote(to.output), err)
			}
			output.Release()
		}
	}
	return nil
}

// Close gives up the copies and the regions. A second call does nothing.
func (t *Transfer) Close() {
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, buffer := range t.buffers {
		putBuffer(buffer)
	}
	tensor.ReleaseAll(t.onCard)
	for _, to := range t.targets {
		t.registry.release(to.region)
	}
	t.closed, t.buffers, t.onCard, t.targets = true, nil, nil, nil
}
