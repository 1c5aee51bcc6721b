package onnx

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"unicode/utf8"

	"neso/internal/backend"
	"neso/internal/backend/batching"
	"neso/internal/config"
	"neso/internal/infer"
	"neso/internal/native/libc"
	"neso/internal/native/ort"
	"neso/internal/pb"
	"neso/internal/tensor"
)

// defaultInstances is what Triton gives an ONNX model on the CPU.
const defaultInstances = 2

// A model is one session. Sessions may be run concurrently, so all instances use
// it, and the weights exist once.
type model struct {
	env            *ort.Env
	session        *ort.Session
	description    config.Description
	runConfig      map[string]string
	size           int64
	releaseThreads func()
}

func (m *model) Describe() config.Description { return m.description }

func (m *model) Memory() backend.Memory { return backend.Memory{Private: m.size} }

func (m *model) NewInstance(_ context.Context, spec backend.InstanceSpec) (backend.Instance, error) {
	if kind := spec.Group.GetKind(); kind != pb.ModelInstanceGroup_KIND_CPU {
		return nil, infer.Errorf(infer.Unsupported, "instance_group kind %v is not available for ONNX models; use KIND_CPU", kind)
	}
	runner, err := m.env.NewRunner(m.runConfig)
	if err != nil {
		return nil, err
	}
	in := &instance{model: m, modelName: spec.Config.GetName(), runner: runner}
	in.Merger = batching.NewMerger(spec.Config, in.run)
	return in, nil
}

func (m *model) Close() error {
	m.session.Close()
	m.releaseThreads()
	libc.TrimHeap()
	return nil
}

type instance struct {
	*batching.Merger
	model     *model
	modelName string
	runner    *ort.Runner
}

func (in *instance) run(ctx context.Context, inputs []tensor.Tensor, outputs []string) ([]tensor.Tensor, error) {
	results, err := in.runner.Run(ctx, in.model.session, inputs, outputs)
	if err != nil {
		return nil, runError(in.modelName, err)
	}
	return results, nil
}

func (in *instance) Close() error {
	in.runner.Close()
	return nil
}

// describe lists the tensors that the protocol can carry. A model is of use
// without some of its outputs, but not without an input.
func describe(session *ort.Session, log *slog.Logger) (config.Description, error) {
	const fix = "export the model with tensors of " + tensor.DataTypeNames + " there"
	description := config.Description{}
	inputs, err := session.Inputs()
	if err != nil {
		return description, err
	}
	outputs, err := session.Outputs()
	if err != nil {
		return description, err
	}
	for _, port := range slices.Concat(inputs, outputs) {
		if !utf8.ValidString(port.Name) {
			return description, fmt.Errorf("the tensor name %s is not UTF-8; rename it", infer.Quote(port.Name))
		}
	}
	for _, port := range inputs {
		if port.Type.Valid() {
			description.Inputs = append(description.Inputs, tensorSpec(port, port.Optional))
		} else if !port.Optional {
			return description, fmt.Errorf("input %s is of a type that requests cannot carry; %s", infer.Quote(port.Name), fix)
		}
	}
	for _, port := range outputs {
		if port.Type.Valid() {
			description.Outputs = append(description.Outputs, tensorSpec(port, false))
		} else {
			log.Warn("an output is left out, as responses cannot carry its type; "+fix, "output", port.Name)
		}
	}
	if len(description.Outputs) == 0 {
		return description, fmt.Errorf("no output is of a type that responses can carry; %s", fix)
	}
	return description, nil
}

func tensorSpec(port ort.Port, optional bool) config.TensorSpec {
	return config.TensorSpec{Name: port.Name, Type: port.Type, Shape: port.Shape, AnyRank: port.AnyRank, Optional: optional}
}
