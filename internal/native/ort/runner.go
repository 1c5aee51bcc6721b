package ort

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"unsafe"

	"neso/internal/tensor"

	"neso/internal/native/libc"
)

// ErrNoValue says that an optional output holds nothing.
var ErrNoValue = errors.New("it is optional, and holds nothing")

// ShrinkKey is the run setting that names the arenas to shrink after each run.
const ShrinkKey = "memory.enable_memory_arena_shrinkage"

// A Runner makes one run at a time. It keeps the arguments of its calls, so that
// a run allocates little more than its results.
type Runner struct {
	env     *Env
	options handle
	names   map[string]*byte
	binding *binding // nil unless Bind was called

	inputNames, outputNames []*byte
	inputs, outputs         []handle
	// Results of calls on one value.
	value, address, dims, size uintptr
	elementType                int32
}

// NewRunner returns a runner whose runs have the library's run settings in config.
func (e *Env) NewRunner(config map[string]string) (*Runner, error) {
	a := e.api
	r := &Runner{env: e, names: map[string]*byte{}}
	if err := a.call(createRunOptions, uintptr(unsafe.Pointer(&r.options))); err != nil {
		return nil, err
	}
	// A failed run is its caller's to report.
	errs := []error{a.call(runOptionsSetRunLogSeverityLevel, r.options, ORT_LOGGING_LEVEL_FATAL)}
	for key, value := range config {
		errs = append(errs, a.call(addRunConfigEntry, r.options,
			uintptr(unsafe.Pointer(libc.CString(key))), uintptr(unsafe.Pointer(libc.CString(value)))))
	}
	if err := errors.Join(errs...); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

// Close frees the runner.
func (r *Runner) Close() {
	if r.binding != nil {
		r.env.api.invoke(releaseIoBinding, r.binding.handle)
	}
	r.env.api.invoke(releaseRunOptions, r.options)
}

// Run computes the named outputs from aligned inputs in host memory. The outputs
// hold the library's memory until they are released. The end of ctx stops the run
// before its next operator.
func (r *Runner) Run(ctx context.Context, s *Session, inputs []tensor.Tensor, outputs []string) ([]tensor.Tensor, error) {
	bound := r.binding != nil && slices.ContainsFunc(outputs, r.binding.Keeps)
	if bound {
		defer r.binding.releaseCopies()
		var err error
		if inputs, err = r.binding.moveToCard(inputs); err != nil {
			return nil, err
		}
	}
	defer r.releaseValues()
	for i := range inputs {
		if err := r.addInput(&inputs[i]); err != nil {
			return nil, fmt.Errorf("input '%s': %w", inputs[i].Name, err)
		}
	}
	for _, name := range outputs {
		r.outputNames = append(r.outputNames, r.cName(name))
		r.outputs = append(r.outputs, 0)
	}
	var err error
	if bound {
		err = r.runBound(ctx, s, outputs)
	} else {
		err = r.run(ctx, s, false)
	}
	if err != nil {
		return nil, err
	}

	results := make([]tensor.Tensor, len(outputs))
	for i, name := range outputs {
		results[i].Name = name
		if err := r.takeOutput(&results[i], &r.outputs[i], inputs); err != nil {
			tensor.ReleaseAll(results)
			return nil, fmt.Errorf("output '%s': %w", name, err)
		}
	}
	runtime.KeepAlive(inputs) // the input values point into them
	return results, nil
}

func (r *Runner) run(ctx context.Context, s *Session, bound bool) error {
	a := r.env.api
	// Neither setting nor clearing the flag can fail.
	finish := onCancel(ctx, func() { _ = a.call(runOptionsSetTerminate, r.options) })
	var err error
	if bound {
		err = a.call(runWithBinding, s.handle, r.options, r.binding.handle)
	} else {
		err = a.call(run, s.handle, r.options,
			uintptr(unsafe.Pointer(unsafe.SliceData(r.inputNames))),
			uintptr(unsafe.Pointer(unsafe.SliceData(r.inputs))), uintptr(len(r.inputs)),
			uintptr(unsafe.Pointer(unsafe.SliceData(r.outputNames))), uintptr(len(r.outputs)),
			uintptr(unsafe.Pointer(unsafe.SliceData(r.outputs))))
	}
	if finish() {
		_ = a.call(runOptionsUnsetTerminate, r.options)
		if err != nil {
			return ctx.Err()
		}
	}
	return err
}

// Shrink frees the parts of a session's arena that are not in use. The library does
// so only at the end of a run, so this makes one that stops before its first operator.
func (s *Session) Shrink(anyOutput string) {
	r, err := s.env.NewRunner(map[string]string{ShrinkKey: "cpu:0"})
	if err != nil {
		return
	}
	defer r.Close()
	_ = s.env.api.call(runOptionsSetTerminate, r.options) // cannot fail
	results, _ := r.Run(context.Background(), s, nil, []string{anyOutput})
	tensor.ReleaseAll(results)
}

func (r *Runner) releaseValues() {
	for _, values := range [][]handle{r.inputs, r.outputs} {
		for _, value := range values {
			if value != 0 {
				r.env.api.invoke(releaseValue, value)
			}
		}
	}
	r.inputNames, r.outputNames = r.inputNames[:0], r.outputNames[:0]
	r.inputs, r.outputs = r.inputs[:0], r.outputs[:0]
}

func (r *Runner) cName(name string) *byte {
	text, ok := r.names[name]
	if !ok {
		text = libc.CString(name)
		r.names[unsafe.String(text, len(name))] = text // name may be a request's, and short-lived
	}
	return text
}

// addInput lends t's bytes to the library. Strings it has to copy.
func (r *Runner) addInput(t *tensor.Tensor) error {
	a, elementType := r.env.api, uintptr(elementTypes[t.Type])
	var err error
	if t.Type == tensor.Bytes || len(t.Data) == 0 {
		err = a.call(createTensorAsOrtValue, r.env.allocator,
			uintptr(unsafe.Pointer(unsafe.SliceData(t.Shape))), uintptr(len(t.Shape)),
			elementType, uintptr(unsafe.Pointer(&r.value)))
	} else {
		memory := r.env.cpuMemory
		if t.OnDevice() {
			memory = r.binding.memory
		}
		err = a.call(createTensorWithDataAsOrtValue, memory,
			uintptr(unsafe.Pointer(&t.Data[0])), uintptr(len(t.Data)),
			uintptr(unsafe.Pointer(unsafe.SliceData(t.Shape))), uintptr(len(t.Shape)),
			elementType, uintptr(unsafe.Pointer(&r.value)))
	}
	if err != nil {
		return err
	}
	r.inputNames = append(r.inputNames, r.cName(t.Name))
	r.inputs = append(r.inputs, r.value)
	if t.Type == tensor.Bytes {
		return r.fillStrings(r.value, t.Data)
	}
	return nil
}

// fillStrings sets one element at a time: the call that sets them all takes C
// strings, and would cut each at its first NUL.
func (r *Runner) fillStrings(value handle, data []byte) error {
	var index uintptr
	for element := range tensor.Strings(data) {
		if len(element) > 0 {
			if err := r.env.api.call(getResizedStringTensorElementBuffer, value, index,
				uintptr(len(element)), uintptr(unsafe.Pointer(&r.address))); err != nil {
				return err
			}
			copy(unsafe.Slice((*byte)(unsafe.Pointer(r.address)), len(element)), element)
		}
		index++
	}
	return nil
}

// takeOutput fills t from *value, which it clears if t now owns it.
func (r *Runner) takeOutput(t *tensor.Tensor, value *handle, inputs []tensor.Tensor) error {
	a, owned := r.env.api, *value
	if err := a.call(getTensorElementTypeAndShapeDataReference, owned, uintptr(unsafe.Pointer(&r.elementType)),
		uintptr(unsafe.Pointer(&r.dims)), uintptr(unsafe.Pointer(&r.size))); err != nil {
		var present int32
		if a.call(hasValue, owned, uintptr(unsafe.Pointer(&present))) == nil && present == 0 {
			return ErrNoValue
		}
		return err
	}
	t.Type = dataType(r.elementType)
	t.Shape = append(tensor.Shape{}, unsafe.Slice((*int64)(unsafe.Pointer(r.dims)), r.size)...)
	count, _ := t.Shape.Elements() // it is a tensor that exists
	switch {
	case count == 0:
		return nil
	case t.Type == tensor.Bytes:
		return r.readStrings(t, owned, int(count))
	}

	if err := a.call(getTensorMutableData, owned, uintptr(unsafe.Pointer(&r.address))); err != nil {
		return err
	}
	// A graph may pass an input straight through, and that memory is only lent.
	for i := range inputs {
		if len(inputs[i].Data) > 0 && uintptr(unsafe.Pointer(&inputs[i].Data[0])) == r.address {
			return r.copyInput(t, &inputs[i])
		}
	}
	t.Data = unsafe.Slice((*byte)(unsafe.Pointer(r.address)), count*int64(t.Type.Size()))
	t.Block = tensor.NewBlock(r.placeOf(owned), func() { a.invoke(releaseValue, owned) })
	*value = 0
	return nil
}

func (r *Runner) readStrings(t *tensor.Tensor, value handle, count int) error {
	a := r.env.api
	if err := a.call(getStringTensorDataLength, value, uintptr(unsafe.Pointer(&r.size))); err != nil {
		return err
	}
	text := make([]byte, r.size+1) // never empty, so that it has an address
	offsets := make([]uintptr, count+1)
	if err := a.call(getStringTensorContent, value, uintptr(unsafe.Pointer(&text[0])), r.size,
		uintptr(unsafe.Pointer(&offsets[0])), uintptr(count)); err != nil {
		return err
	}
	offsets[count] = r.size
	t.Data = make([]byte, 0, int(r.size)+4*count)
	for i := range count {
		t.Data = tensor.AppendString(t.Data, text[offsets[i]:offsets[i+1]])
	}
	return nil
}
