package onnx

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"unicode/utf8"

	"neso/internal/config"
	"neso/internal/infer"
	"neso/internal/native/ort"
	"neso/internal/tensor"
)

// ports are a session's inputs and outputs.
type ports struct{ Inputs, Outputs []ort.Port }

func portsOf(session *ort.Session) (ports, error) {
	inputs, inputsErr := session.Inputs()
	outputs, outputsErr := session.Outputs()
	return ports{inputs, outputs}, errors.Join(inputsErr, outputsErr)
}

// describe lists the tensors that the protocol can carry. A model is of use
// without some of its outputs, but not without an input.
func (p ports) describe(description *config.Description, log *slog.Logger) error {
	const fix = "export the model with tensors of " + tensor.DataTypeNames + " there"
	for _, port := range slices.Concat(p.Inputs, p.Outputs) {
		if !utf8.ValidString(port.Name) {
			return fmt.Errorf("the tensor name %s is not UTF-8; rename it", infer.Quote(port.Name))
		}
	}
	for _, port := range p.Inputs {
		if port.Type.Valid() {
			description.Inputs = append(description.Inputs, tensorSpec(port, port.Optional))
		} else if !port.Optional {
			return fmt.Errorf("input %s is of a type that requests cannot carry; %s", infer.Quote(port.Name), fix)
		}
	}
	for _, port := range p.Outputs {
		if port.Type.Valid() {
			description.Outputs = append(description.Outputs, tensorSpec(port, false))
		} else {
			log.Warn("an output is left out, as responses cannot carry its type; "+fix, "output", port.Name)
		}
	}
	if len(description.Outputs) == 0 {
		return fmt.Errorf("no output is of a type that responses can carry; %s", fix)
	}
	return nil
}

func tensorSpec(port ort.Port, optional bool) config.TensorSpec {
	return config.TensorSpec{Name: port.Name, Type: port.Type, Shape: port.Shape, AnyRank: port.AnyRank, Optional: optional}
}
