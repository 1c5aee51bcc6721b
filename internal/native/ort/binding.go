package ort

import (
	"context"
	"fmt"
	"slices"
	"unsafe"

	"neso/internal/tensor"
)

// A Residence is what a runner needs in order to leave tensors on a card.
type Residence struct {
	// Keeps is asked in each run whether an output should stay there. It may not say so of BYTES.
	Keeps func(output string) bool
	// Copy duplicates a tensor on the card, from wherever it is, and waits for that.
	Copy func(*tensor.Tensor) (tensor.Tensor, error)
}

type binding struct {
	Residence
	handle handle
	memory handle // the card's
	place  tensor.Place
	// copies are a run's inputs that moveToCard made.
	copies []tensor.Tensor
}

// Bind ties the runner to s, which it may not outlive. Its inputs may then be on that
// session's card. A run ends with the card's work for it complete.
func (r *Runner) Bind(s *Session, residence Residence) error {
	b := &binding{Residence: residence, memory: r.env.cpuMemory}
	if s.card != nil {
		b.memory, b.place = s.card.memory, tensor.Place{Memory: tensor.Device, Device: s.card.ordinal}
	}
	if err := r.env.api.call(createIoBinding, s.handle, uintptr(unsafe.Pointer(&b.handle))); err != nil {
		return err
	}
	r.binding = b
	return nil
}

// moveToCard returns inputs with copies for those on the host, which last until releaseCopies.
// Binding a host tensor may only start its copy, on a stream that the session lends and takes
// back. The run could then get another stream, and read the tensor too soon.
func (b *binding) moveToCard(inputs []tensor.Tensor) ([]tensor.Tensor, error) {
	moved := slices.Clone(inputs)
	for i := range inputs {
		input := &inputs[i]
		if input.OnDevice() || input.Type == tensor.Bytes || len(input.Data) == 0 {
			continue
		}
		var err error
		if moved[i], err = b.Copy(input); err != nil {
			return nil, fmt.Errorf("input '%s': %w", input.Name, err)
		}
		b.copies = append(b.copies, moved[i])
	}
	return moved, nil
}

func (b *binding) releaseCopies() {
	tensor.ReleaseAll(b.copies)
	b.copies = b.copies[:0]
}

// runBound is run through the binding, which alone can say where an output goes.
func (r *Runner) runBound(ctx context.Context, s *Session, outputs []string) error {
	a, b := r.env.api, r.binding
	// A binding would hold the inputs, which are lent, and write the next run into these outputs.
	defer a.invoke(clearBoundInputs, b.handle)
	defer a.invoke(clearBoundOutputs, b.handle)
	for i, value := range r.inputs {
		if err := a.call(bindInput, b.handle, uintptr(unsafe.Pointer(r.inputNames[i])), value); err != nil {
			return err
		}
	}
	for i, name := range outputs {
		memory := r.env.cpuMemory
		if b.Keeps(name) {
			memory = b.memory
		}
		if err := a.call(bindOutputToDevice, b.handle, uintptr(unsafe.Pointer(r.outputNames[i])), memory); err != nil {
			return err
		}
	}
	if err := r.run(ctx, s, true); err != nil {
		return err
	}
	err := a.call(getBoundOutputValues, b.handle, r.env.allocator, uintptr(unsafe.Pointer(&r.address)), uintptr(unsafe.Pointer(&r.size)))
	if err != nil || r.size == 0 {
		return err
	}
	copy(r.outputs, unsafe.Slice((*handle)(unsafe.Pointer(r.address)), r.size))
	return a.call(allocatorFree, r.env.allocator, r.address)
}

func (r *Runner) placeOf(value handle) tensor.Place {
	if a := r.env.api; r.binding != nil {
		var memory handle
		var kind int32
		if a.call(getTensorMemoryInfo, value, uintptr(unsafe.Pointer(&memory))) == nil {
			a.invoke(memoryInfoGetDeviceType, memory, uintptr(unsafe.Pointer(&kind)))
		}
		if kind == OrtMemoryInfoDeviceType_GPU {
			return r.binding.place
		}
	}
	return tensor.Place{Memory: tensor.Heap}
}

// copyInput gives t bytes of its own that equal an input's.
func (r *Runner) copyInput(t, input *tensor.Tensor) error {
	if !input.OnDevice() {
		t.Data = slices.Clone(input.Data)
		return nil
	}
	copied, err := r.binding.Copy(input)
	if err == nil {
		t.Data, t.Block = copied.Data, copied.Block
	}
	return err
}
