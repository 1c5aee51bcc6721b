package sequence

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/tensor"
)

// A Feed makes the inputs that the server gives a sequence model: its controls,
// and then its states, each in the configuration's order. It is immutable.
type Feed struct {
	model        string // quoted, for messages
	controls     []control
	states       []stateSpec
	shapeTensors []string
}

// NewFeed returns the feed of a valid configuration. dir is the model's folder.
func NewFeed(cfg *pb.ModelConfig, dir string) (*Feed, error) {
	f := &Feed{model: infer.Quote(cfg.GetName())}
	var row tensor.Shape
	if cfg.GetMaxBatchSize() > 0 {
		row = tensor.Shape{1}
	}
	for _, input := range cfg.GetSequenceBatching().GetControlInput() {
		f.controls = append(f.controls, newControl(input, row))
	}
	for _, state := range cfg.GetSequenceBatching().GetState() {
		spec, err := newStateSpec(state, row, dir)
		if err != nil {
			return nil, fmt.Errorf("initial_state of state %s: %w", infer.Quote(state.GetInputName()), err)
		}
		spec.listed = slices.ContainsFunc(cfg.GetOutput(), func(o *pb.ModelOutput) bool { return o.GetName() == spec.output })
		f.states = append(f.states, spec)
	}
	for _, input := range cfg.GetInput() {
		if input.GetIsShapeTensor() {
			f.shapeTensors = append(f.shapeTensors, input.GetName())
		}
	}
	return f, nil
}

// ID returns a number as a sequence ID of the kind that the model takes.
func (f *Feed) ID(number uint64) any {
	if slices.ContainsFunc(f.controls, func(c control) bool { return c.Type == tensor.Bytes }) {
		return strconv.FormatUint(number, 10)
	}
	return number
}

// Begin gives r, which the caller may change, the inputs of a sequence's first request.
func (f *Feed) Begin(r *infer.Request) { f.supply(r, f.initialState()) }

// supply adds the controls and the state to r, and asks for the new state. It
// replaces r's slices, and leaves their contents alone.
func (f *Feed) supply(r *infer.Request, state []cell) {
	if added := len(f.controls) + len(state); added > 0 {
		r.Inputs = append(make([]tensor.Tensor, 0, len(r.Inputs)+added), r.Inputs...)
	}
	for i := range f.controls {
		r.Inputs = append(r.Inputs, f.controls[i].input(r.Sequence))
	}
	r.Outputs = slices.Clip(r.Outputs)
	for i := range state {
		r.Inputs = append(r.Inputs, state[i].current)
		if name := f.states[i].output; !r.Wants(name) {
			r.Outputs = append(r.Outputs, infer.RequestedOutput{Name: name})
		}
	}
}

// padding returns a request that is not ready, with zeros in the shapes of like,
// which has been supplied. It shares nothing with like, which may be answered first.
func (f *Feed) padding(like *infer.Request) infer.Request {
	r := infer.Request{Context: context.Background(), Model: strings.Clone(like.Model), Version: like.Version, Rows: 1}
	r.Inputs = make([]tensor.Tensor, len(like.Inputs))
	firstControl := len(like.Inputs) - len(f.states) - len(f.controls)
	for i, input := range like.Inputs {
		if at := i - firstControl; at >= 0 && at < len(f.controls) {
			r.Inputs[i] = f.controls[at].input(infer.Sequence{})
			continue
		}
		r.Inputs[i] = zeros(strings.Clone(input.Name), input.Type, slices.Clone(input.Shape))
		if slices.Contains(f.shapeTensors, input.Name) && input.Place().Memory != tensor.Device {
			copy(r.Inputs[i].Data, input.Data) // it is one for the whole batch
		}
	}
	for _, output := range like.Outputs {
		r.Outputs = append(r.Outputs, infer.RequestedOutput{Name: strings.Clone(output.Name)})
	}
	return r
}

// zeros returns a tensor of zeros or empty strings. shape must be countable.
func zeros(name string, dataType tensor.DataType, shape tensor.Shape) tensor.Tensor {
	const emptyString = 4
	size := int64(dataType.Size())
	if dataType == tensor.Bytes {
		size = emptyString
	}
	count, _ := shape.Elements()
	return tensor.Tensor{Name: name, Type: dataType, Shape: shape, Data: make([]byte, count*size)}
}
