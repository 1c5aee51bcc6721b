package openvino

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"unsafe"

	"neso/internal/tensor"
)

// ErrNUL is the error for a string that a C string cannot hold.
var ErrNUL = errors.New("an element has a NUL byte, which OpenVINO's C API cannot take")

// An InputError is an input that the model has refused before running.
type InputError struct {
	Name string
	Err  error
}

func (e *InputError) Error() string { return fmt.Sprintf("input '%s': %v", e.Name, e.Err) }
func (e *InputError) Unwrap() error { return e.Err }

// A Request makes one run at a time of a compiled model.
type Request struct {
	lib             *Library
	handle          handle
	inputs, outputs []Port

	// Results of calls, kept here so that a run does not allocate them.
	tensor, data, size uintptr
	shape              shape
}

// NewRequest takes the ports of the model that was compiled, under the names that Run will use.
func (c *Compiled) NewRequest(inputs, outputs []Port) (*Request, error) {
	r := &Request{lib: c.lib, inputs: inputs, outputs: outputs}
	if err := c.lib.call(createRequest, c.handle, uintptr(unsafe.Pointer(&r.handle))); err != nil {
		return nil, err
	}
	c.lib.requests.Add(1)
	return r, nil
}

// Close frees the request.
func (r *Request) Close() {
	r.lib.invoke(freeRequest, r.handle)
	r.lib.requests.Add(-1)
}

// Run computes the named outputs from aligned inputs in host memory, which it reads in
// place. The end of ctx stops the run before its next operation.
func (r *Request) Run(ctx context.Context, inputs []tensor.Tensor, outputs []string) ([]tensor.Tensor, error) {
	// The library goes on pointing at the last run's inputs, so each must be set anew.
	for index, port := range r.inputs {
		t := tensor.Find(inputs, port.Name)
		if t == nil {
			return nil, &InputError{port.Name, errors.New("it is missing")}
		}
		if err := r.setInput(index, t); err != nil {
			return nil, &InputError{port.Name, err}
		}
	}
	err := r.run(ctx)
	defer runtime.KeepAlive(inputs)
	if err != nil {
		return nil, err
	}
	results := make([]tensor.Tensor, len(outputs))
	for i, name := range outputs {
		index := slices.IndexFunc(r.outputs, func(p Port) bool { return p.Name == name })
		if results[i], err = r.copyOutput(index); err != nil {
			return nil, fmt.Errorf("output '%s': %w", name, err)
		}
	}
	return results, nil
}

// run hands the request to whichever stream is free. The blocking call would tie each
// calling thread to one stream, and two goroutines could queue there while another idled.
func (r *Request) run(ctx context.Context) error {
	if err := r.lib.call(startRequest, r.handle); err != nil {
		return err
	}
	cancelled := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		r.lib.invoke(cancelRequest, r.handle)
		close(cancelled)
	})
	err := r.lib.callRepeatable(awaitRequest, r.handle)
	if !stop() {
		<-cancelled // or it could strike the next run
		if err != nil {
			return ctx.Err()
		}
	}
	return err
}

func (r *Request) setInput(index int, t *tensor.Tensor) error {
	l, rank := r.lib, uintptr(len(t.Shape))
	var err error
	switch {
	case len(t.Data) == 0:
		err = l.call(createTensor, elementTypes[t.Type], rank, uintptr(unsafe.Pointer(unsafe.SliceData(t.Shape))), uintptr(unsafe.Pointer(&r.tensor)))
	case t.Type == tensor.Bytes:
		err = r.copyStrings(t)
	default:
		err = l.call(borrowTensor, elementTypes[t.Type], rank, uintptr(unsafe.Pointer(unsafe.SliceData(t.Shape))),
			uintptr(unsafe.Pointer(&t.Data[0])), uintptr(unsafe.Pointer(&r.tensor)))
	}
	if err != nil {
		return err
	}
	defer l.invoke(freeTensor, r.tensor) // the request has its own reference
	return l.callRepeatable(setInputTensor, r.handle, uintptr(index), r.tensor)
}

func (r *Request) copyStrings(t *tensor.Tensor) error {
	var elements []*byte
	text := make([]byte, 0, len(t.Data)) // never grows: a NUL is shorter than a length
	for element := range tensor.Strings(t.Data) {
		if bytes.IndexByte(element, 0) >= 0 {
			return ErrNUL
		}
		start := len(text)
		text = append(append(text, element...), 0)
		elements = append(elements, &text[start])
	}
	return r.lib.call(createStringTensor, uintptr(unsafe.Pointer(&elements[0])), uintptr(len(elements)),
		uintptr(len(t.Shape)), uintptr(unsafe.Pointer(unsafe.SliceData(t.Shape))), uintptr(unsafe.Pointer(&r.tensor)))
}

// copyOutput copies, as the next run writes to the same memory.
func (r *Request) copyOutput(index int) (tensor.Tensor, error) {
	l := r.lib
	if index < 0 {
		return tensor.Tensor{}, errors.New("the model has none of that name")
	}
	t := tensor.Tensor{Name: r.outputs[index].Name, Type: r.outputs[index].Type}
	if err := l.call(getOutputTensor, r.handle, uintptr(index), uintptr(unsafe.Pointer(&r.tensor))); err != nil {
		return t, err
	}
	defer l.invoke(freeTensor, r.tensor)

	// For a scalar the call refuses to make a shape of rank 0, and leaves this one.
	r.shape = shape{}
	if err := l.call(getTensorShape, r.tensor, uintptr(unsafe.Pointer(&r.shape))); err != nil && !errors.Is(err, errArguments) {
		return t, err
	}
	t.Shape = append(tensor.Shape{}, unsafe.Slice(r.shape.dims, r.shape.rank)...)
	l.invoke(freeShape, uintptr(unsafe.Pointer(&r.shape)))
	count, _ := t.Shape.Elements() // it is a tensor that exists
	if count == 0 {
		return t, nil
	}

	if err := l.call(getTensorSize, r.tensor, uintptr(unsafe.Pointer(&r.size))); err != nil {
		return t, err
	}
	if err := l.call(getTensorData, r.tensor, uintptr(unsafe.Pointer(&r.data))); err != nil {
		return t, err
	}
	switch {
	case r.size != uintptr(count)*cmp.Or(uintptr(t.Type.Size()), unsafe.Sizeof(cxxString{})):
		return t, fmt.Errorf("OpenVINO gave %d bytes for %d elements of %v", r.size, count, t.Type)
	case t.Type != tensor.Bytes:
		t.Data = slices.Clone(unsafe.Slice((*byte)(unsafe.Pointer(r.data)), r.size))
	default:
		for _, element := range unsafe.Slice((*cxxString)(unsafe.Pointer(r.data)), count) {
			t.Data = tensor.AppendString(t.Data, unsafe.Slice(element.text, element.length))
		}
	}
	return t, nil
}
