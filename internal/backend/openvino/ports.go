package openvino

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"unicode/utf8"

	"neso/internal/config"
	"neso/internal/infer"
	ov "neso/internal/native/openvino"
	"neso/internal/tensor"
)

// ports are a graph's inputs and outputs, in its order, and each with a name of its own.
type ports struct {
	Inputs, Outputs []ov.Port
	// Rows is the only batch size that the graph takes, or 0 if it takes any or does not batch.
	Rows int64
}

func portsOf(graph *ov.Model) (ports, error) {
	inputs, inputsErr := graph.Inputs()
	outputs, outputsErr := graph.Outputs()
	return ports{Inputs: named(inputs, "input"), Outputs: named(outputs, "output")}, cmp.Or(inputsErr, outputsErr)
}

// named gives a port its kind and index for a name if it has none, as is usual for
// the outputs of a model from PyTorch, or none that will do.
func named(list []ov.Port, kind string) []ov.Port {
	for i, port := range list {
		repeated := slices.ContainsFunc(list[:i], func(earlier ov.Port) bool { return earlier.Name == port.Name })
		if port.Name == "" || repeated || !utf8.ValidString(port.Name) {
			list[i].Name = fmt.Sprintf("%s_%d", kind, i)
		}
	}
	return list
}

// describe lists the tensors that the protocol can carry. A model is of use
// without some of its outputs, but not without an input.
func (p ports) describe(description *config.Description, log *slog.Logger) error {
	const fix = "declare it in the configuration with a data_type to convert it to"
	for _, port := range p.Inputs {
		if !port.Type.Valid() {
			return fmt.Errorf("input %s is of a type that requests cannot carry; %s", infer.Quote(port.Name), fix)
		}
		description.Inputs = append(description.Inputs, p.spec(port))
	}
	for _, port := range p.Outputs {
		if port.Type.Valid() {
			description.Outputs = append(description.Outputs, p.spec(port))
		} else {
			log.Warn("an output is left out, as responses cannot carry its type; "+fix, "output", port.Name)
		}
	}
	if len(description.Outputs) == 0 {
		return errors.New("no output is of a type that responses can carry; for each, " + fix)
	}
	return nil
}

// spec hides a fixed batch size, which is the instance's business.
func (p ports) spec(port ov.Port) config.TensorSpec {
	shape := slices.Clone(port.Shape)
	if p.Rows > 0 && len(shape) > 0 && shape[0] == p.Rows {
		shape[0] = tensor.Variable
	}
	return config.TensorSpec{Name: port.Name, Type: port.Type, Shape: shape, AnyRank: port.AnyRank}
}
