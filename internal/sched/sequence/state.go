package sequence

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"

	"neso/internal/config"
	"neso/internal/gpu"
	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/tensor"
)

// A stateSpec is an output that becomes an input of the sequence's next request.
type stateSpec struct {
	output   string
	listed   bool          // it is among the model's outputs too, so clients may have it
	declared tensor.Shape  // of one request's
	initial  tensor.Tensor // has the input's name; shared by all sequences
}

func newStateSpec(state *pb.ModelSequenceBatching_State, row tensor.Shape, dir string) (stateSpec, error) {
	spec := stateSpec{output: state.GetOutputName(), declared: slices.Concat(row, state.GetDims())}
	spec.initial = zeros(state.GetInputName(), tensor.DataType(state.GetDataType()), slices.Concat(row, config.InitialDims(state)))
	if len(state.GetInitialState()) == 0 || state.GetInitialState()[0].GetDataFile() == "" {
		return spec, nil
	}

	file := filepath.Join("initial_state", state.GetInitialState()[0].GetDataFile())
	data, err := config.ReadFile(dir, file)
	if err != nil {
		return spec, err
	}
	// As on Triton, a file may be longer than the tensor.
	if spec.initial.Type != tensor.Bytes {
		data = data[:min(len(data), len(spec.initial.Data))]
	}
	spec.initial.Data = slices.Clip(data)
	if err := spec.initial.Check(); err != nil {
		return spec, infer.Invalidf("%s: %w; correct the file or the dims", infer.Quote(file), err)
	}
	return spec, nil
}

// A cell is one state of one sequence. It copies each new value, because an output
// may be a slice that keeps a whole batch or a worker's shared memory in use. Its
// two buffers take turns, so that a failed request cannot spoil the current value.
type cell struct {
	current, next tensor.Tensor
	owned         bool // current is not the shared initial value
	staged        bool // the running request has set next
}

func (f *Feed) initialState() []cell {
	state := make([]cell, len(f.states))
	for i := range state {
		state[i].current = f.states[i].initial
	}
	return state
}

func (c *cell) stage(value *tensor.Tensor) {
	shape := c.current.Shape
	if !slices.Equal(shape, value.Shape) {
		shape = slices.Clone(value.Shape)
	}
	c.next = tensor.Tensor{Name: c.current.Name, Type: c.current.Type, Shape: shape, Data: append(c.next.Data[:0], value.Data...)}
	c.staged = true
}

// conclude ends a request, and keeps what it staged if it succeeded.
func (c *cell) conclude(succeeded bool) {
	if c.staged && succeeded {
		c.current, c.next = c.next, c.current
		if !c.owned {
			c.next, c.owned = tensor.Tensor{}, true
		}
	}
	c.staged = false
}

// extract stages the states among a response's outputs, and removes those that r's
// caller is not to see. What it returns is the caller's to release, even with an error.
func (f *Feed) extract(outputs []tensor.Tensor, r *infer.Request, state []cell) ([]tensor.Tensor, error) {
	for i := range f.states {
		spec := &f.states[i]
		at := slices.IndexFunc(outputs, func(t tensor.Tensor) bool { return t.Name == spec.output })
		if at < 0 {
			continue
		}
		// State is kept on the host, even if an ensemble wanted it as an output on its card.
		if err := cmp.Or(gpu.MoveToHost(&outputs[at]), spec.check(&outputs[at])); err != nil {
			return outputs, infer.Errorf(infer.Internal, "model %s returned a bad state %s: %w", f.model, infer.Quote(spec.output), err)
		}
		state[i].stage(&outputs[at])
		if !spec.listed || !r.Wants(spec.output) {
			outputs[at].Release()
			outputs = slices.Delete(outputs, at, at+1)
		}
	}
	return outputs, nil
}

func (spec *stateSpec) check(value *tensor.Tensor) error {
	switch {
	case value.Type != spec.initial.Type || !value.Shape.Fits(spec.declared):
		return fmt.Errorf("it is %v %v, but the configuration calls for %v %v; correct the model, or the state's data_type and dims",
			value.Type, value.Shape, spec.initial.Type, spec.declared)
	default:
		return value.Check()
	}
}
