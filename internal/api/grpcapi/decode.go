package grpcapi

import (
	"fmt"
	"maps"
	"math"
	"slices"

	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/tensor"
)

// The parameters that belong to the protocol.
const (
	emptyFinalKey     = "triton_enable_empty_final_response"
	finalResponseKey  = "triton_final_response"
	classificationKey = "classification"
)

func inModel(model string, err error) error {
	return fmt.Errorf("model %s: %w", infer.Quote(model), err)
}

// decodeRequest fills r from a message, whose bytes r then shares. Whether the
// tensors suit the model is for the engine to say.
func decodeRequest(r *infer.Request, in *pb.ModelInferRequest) (err error) {
	r.Model, r.ID = in.ModelName, in.Id
	if r.Version, err = infer.ParseVersion(in.ModelVersion); err != nil {
		return inModel(r.Model, err)
	}
	if err = decodeParameters(r, in.Parameters); err != nil {
		return inModel(r.Model, err)
	}
	if r.Inputs, err = decodeInputs(in.Inputs, in.RawInputContents); err != nil {
		return inModel(r.Model, err)
	}
	if r.Outputs, err = decodeOutputs(in.Outputs); err != nil {
		return inModel(r.Model, err)
	}
	return nil
}

func decodeParameters(r *infer.Request, parameters map[string]*pb.InferParameter) error {
	if len(parameters) == 0 {
		return nil
	}
	// Sorted, so that equal requests look equal to a model.
	for _, key := range slices.Sorted(maps.Keys(parameters)) {
		value := parameterValue(parameters[key])
		switch {
		case value == nil:
			return infer.Invalidf("parameter %s has no value", infer.Quote(key))
		case key == emptyFinalKey:
			if _, ok := value.(bool); !ok {
				return infer.Invalidf("parameter '%s': expected a bool_param, got %T", key, value)
			}
		default:
			if err := r.SetParameter(key, value); err != nil {
				return err
			}
		}
	}
	return nil
}

// parameterValue returns nil for a parameter with no value.
func parameterValue(parameter *pb.InferParameter) any {
	switch choice := parameter.GetParameterChoice().(type) {
	case *pb.InferParameter_BoolParam:
		return choice.BoolParam
	case *pb.InferParameter_Int64Param:
		return choice.Int64Param
	case *pb.InferParameter_Uint64Param:
		return choice.Uint64Param
	case *pb.InferParameter_DoubleParam:
		return choice.DoubleParam
	case *pb.InferParameter_StringParam:
		return choice.StringParam
	default:
		return nil
	}
}

func decodeInputs(inputs []*pb.ModelInferRequest_InferInputTensor, raw [][]byte) ([]tensor.Tensor, error) {
	tensors, inMessage := make([]tensor.Tensor, len(inputs)), 0
	for i, input := range inputs {
		if err := decodeInput(&tensors[i], input, len(raw) > 0); err != nil {
			return nil, fmt.Errorf("input %s: %w", infer.Quote(input.Name), err)
		}
		if !inRegion(input.Parameters) {
			if inMessage < len(raw) {
				tensors[i].Data = raw[inMessage]
			}
			inMessage++
		}
	}
	if len(raw) > 0 && len(raw) != inMessage {
		return nil, infer.Invalidf("raw_input_contents has %d entries for %d inputs; send one for each input that is not in shared memory, in the same order", len(raw), inMessage)
	}
	return tensors, nil
}

// decodeInput leaves out the data of an input that is raw or in shared memory.
func decodeInput(t *tensor.Tensor, input *pb.ModelInferRequest_InferInputTensor, raw bool) (err error) {
	t.Name, t.Type, t.Shape = input.Name, tensor.ParseDataType(input.Datatype), input.Shape
	switch {
	case !t.Type.Valid():
		return infer.Invalidf("unknown datatype %s; expected one of %s", infer.Quote(input.Datatype), tensor.DataTypeNames)
	case len(t.Shape) > tensor.MaxRank:
		return infer.Invalidf("the shape has %d dimensions; the most is %d", len(t.Shape), tensor.MaxRank)
	case inRegion(input.Parameters):
		if countValues(input.Contents) > 0 {
			return infer.Invalidf("contents field must not be specified when using shared memory; drop one or the other")
		}
	case !raw:
		t.Data, err = DecodeContents(t.Type, t.Shape, input.Contents)
	case countValues(input.Contents) > 0:
		return infer.Invalidf("contents field must not be specified when using raw_input_contents; send all inputs one way or the other")
	}
	return err
}

func decodeOutputs(outputs []*pb.ModelInferRequest_InferRequestedOutputTensor) ([]infer.RequestedOutput, error) {
	if len(outputs) == 0 {
		return nil, nil
	}
	requested := make([]infer.RequestedOutput, len(outputs))
	for i, output := range outputs {
		classes, err := decodeClasses(output.Parameters[classificationKey])
		if err != nil {
			return nil, fmt.Errorf("output %s: %w", infer.Quote(output.Name), err)
		}
		requested[i] = infer.RequestedOutput{Name: output.Name, Classes: classes}
	}
	return requested, nil
}

func decodeClasses(parameter *pb.InferParameter) (int64, error) {
	if parameter == nil {
		return 0, nil
	}
	switch count := parameterValue(parameter).(type) {
	case int64:
		if count >= 0 {
			return count, nil
		}
	case uint64:
		return int64(min(count, math.MaxInt64)), nil
	}
	return 0, infer.Invalidf("parameter '%s': expected a count of classes from 0, as an int64_param", classificationKey)
}
