package example

import (
	"context"
	"slices"

	"neso/internal/backend"
	"neso/internal/backend/batching"
	"neso/internal/config"
	"neso/internal/infer"
	"neso/internal/tensor"
)

type model struct {
	name   string
	Factor float32
}

// Describe lets a model do without a configuration.
func (*model) Describe() config.Description {
	matrix := func(name string) config.TensorSpec {
		return config.TensorSpec{Name: name, Type: tensor.FP32, Shape: tensor.Shape{tensor.Variable, tensor.Variable}}
	}
	return config.Description{
		Inputs:       []config.TensorSpec{matrix("A"), matrix("B")},
		Outputs:      []config.TensorSpec{matrix("SUM"), matrix("DIFFERENCE")},
		ComputeBound: true,
	}
}

func (*model) Memory() backend.Memory { return backend.Memory{Private: maxFileSize} }

func (m *model) NewInstance(_ context.Context, spec backend.InstanceSpec) (backend.Instance, error) {
	return instance{batching.NewMerger(spec.Config, m.run)}, nil
}

func (*model) Close() error { return nil }

// An instance gets its Execute from the Merger, which joins requests and splits the answers.
type instance struct{ *batching.Merger }

func (instance) Close() error { return nil }

// run is a batching.Run.
func (m *model) run(_ context.Context, inputs []tensor.Tensor, names []string) (outputs []tensor.Tensor, _ error) {
	a, b := tensor.Find(inputs, "A"), tensor.Find(inputs, "B")
	if !slices.Equal(a.Shape, b.Shape) {
		return nil, infer.Invalidf("model %s: A has the shape %v and B %v; send the same for both", infer.Quote(m.name), a.Shape, b.Shape)
	}
	for _, name := range names {
		sign := float32(1)
		if name == "DIFFERENCE" {
			sign = -1
		}
		values := slices.Clone(tensor.View[float32](a.Data))
		for i, other := range tensor.View[float32](b.Data) {
			values[i] = m.Factor * (values[i] + sign*other)
		}
		outputs = append(outputs, tensor.Tensor{Name: name, Type: tensor.FP32, Shape: slices.Clone(a.Shape), Data: tensor.AsBytes(values)})
	}
	return outputs, nil
}
