// Package probe finds inputs that a model accepts, and checks that another form
// of the model gives the same answers to them.
package probe

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"neso/internal/backend"
	"neso/internal/config"
	"neso/internal/infer"
	"neso/internal/tensor"
)

// A Run executes a model. The outputs are the caller's to release.
type Run func(inputs []tensor.Tensor) ([]tensor.Tensor, error)

// A Check is some inputs, and the model's answer.
type Check struct{ inputs, outputs []tensor.Tensor }

// Record returns at least one check: from the configuration's warm-up samples if
// any will do, and otherwise from generated inputs.
func Record(inputs []config.TensorSpec, spec backend.Spec, run Run) ([]Check, error) {
	var firstErr error
	for candidates := range candidates(inputs, spec) {
		var checks []Check
		for _, inputs := range candidates {
			outputs, err := record(inputs, run)
			if err == nil {
				checks = append(checks, Check{inputs, outputs})
			}
			firstErr = cmp.Or(firstErr, err)
		}
		if len(checks) > 0 {
			return checks, nil
		}
	}
	return nil, fmt.Errorf("no generated input suits the model (%w)", cmp.Or(firstErr, errors.New("its inputs are too large")))
}

func record(inputs []tensor.Tensor, run Run) ([]tensor.Tensor, error) {
	outputs, err := run(inputs)
	if err != nil {
		return nil, err
	}
	defer tensor.ReleaseAll(outputs)
	// NaN comes of any weights, right or wrong.
	if !slices.ContainsFunc(outputs, hasValue) {
		return nil, errors.New("its outputs are empty or NaN")
	}
	kept := make([]tensor.Tensor, len(outputs))
	for i, t := range outputs {
		kept[i] = tensor.Tensor{Name: t.Name, Type: t.Type, Shape: t.Shape, Data: slices.Clone(t.Data)}
	}
	return kept, nil
}

func hasValue(t tensor.Tensor) bool {
	if tolerances[t.Type] == 0 {
		return len(t.Data) > 0
	}
	return slices.ContainsFunc(floats(t), func(f float64) bool { return !math.IsNaN(f) })
}

// Repeat runs the check's inputs, and says how the answer differs.
func (c Check) Repeat(run Run) error {
	outputs, err := run(c.inputs)
	if err != nil {
		return err
	}
	defer tensor.ReleaseAll(outputs)
	for i, want := range c.outputs {
		if err := compare(outputs[i], want); err != nil {
			return fmt.Errorf("output %s %w", infer.Quote(want.Name), err)
		}
	}
	return nil
}

// tolerances allow for sums taken in another order. They are relative to an
// element's size plus the mean size in its tensor. Other types must be equal.
var tolerances = map[tensor.DataType]float64{tensor.FP64: 1e-6, tensor.FP32: 1e-3, tensor.FP16: 1e-2, tensor.BF16: 4e-2}

func compare(got, want tensor.Tensor) error {
	tolerance := tolerances[want.Type]
	switch {
	case got.Type != want.Type || !slices.Equal(got.Shape, want.Shape):
		return fmt.Errorf("is %v %v instead of %v %v", got.Type, got.Shape, want.Type, want.Shape)
	case slices.Equal(got.Data, want.Data):
		return nil
	case tolerance == 0:
		return errors.New("has other elements")
	}
	gots, wants := floats(got), floats(want)
	var mean float64
	for _, w := range wants {
		if finite(w) {
			mean += math.Abs(w) / float64(len(wants))
		}
	}
	for i, w := range wants {
		g := gots[i]
		same := g == w || math.IsNaN(g) && math.IsNaN(w) || finite(w) && math.Abs(g-w) <= tolerance*(math.Abs(w)+mean)
		if !same {
			return fmt.Errorf("has %g instead of %g at element %d", g, w, i)
		}
	}
	return nil
}

func finite(f float64) bool { return !math.IsNaN(f) && !math.IsInf(f, 0) }

func floats(t tensor.Tensor) []float64 {
	switch t.Type {
	case tensor.FP16:
		return widen(t.Data, tensor.FromFP16)
	case tensor.BF16:
		return widen(t.Data, tensor.FromBF16)
	case tensor.FP32:
		return widen(t.Data, func(f float32) float32 { return f })
	default:
		return tensor.View[float64](t.Data)
	}
}

func widen[T tensor.Element](data []byte, convert func(T) float32) []float64 {
	elements := tensor.View[T](data)
	wide := make([]float64, len(elements))
	for i, element := range elements {
		wide[i] = float64(convert(element))
	}
	return wide
}
