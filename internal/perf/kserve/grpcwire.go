package kserve

import (
	"errors"
	"fmt"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"neso/internal/api/grpcapi"
	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/tensor"
)

const (
	finalKey      = "triton_final_response"
	emptyFinalKey = "triton_enable_empty_final_response"
)

// wireCodec is gRPC's protobuf codec, except that it sends a mem.BufferSlice as
// it is, skims a reply into a glance, and drops one that is to go into nil.
type wireCodec struct{}

func (wireCodec) Name() string { return "proto" }

func (wireCodec) Marshal(v any) (mem.BufferSlice, error) {
	if encoded, ok := v.(*mem.BufferSlice); ok {
		return *encoded, nil
	}
	wire, err := proto.Marshal(v.(proto.Message))
	return mem.BufferSlice{mem.SliceBuffer(wire)}, err
}

func (wireCodec) Unmarshal(data mem.BufferSlice, v any) error {
	if v == nil {
		return nil
	}
	buffer := data.MaterializeToBuffer(mem.DefaultBufferPool())
	defer buffer.Free()
	if g, ok := v.(*glance); ok {
		return g.read(buffer.ReadOnlyData())
	}
	return proto.Unmarshal(buffer.ReadOnlyData(), v.(proto.Message))
}

// A glance is what a measurement needs of a ModelStreamInferResponse.
type glance struct {
	failure        string
	hasOutputs     bool
	flagged, final bool // whether it has the final flag, and the flag's value
}

func (g *glance) read(wire []byte) error {
	const (
		errorMessage, inferResponse = 1, 2
		parameters, outputs         = 4, 5
		key, value                  = 1, 2
		boolParam                   = 1
	)
	*g = glance{}
	message, _, ok := cutField(wire, errorMessage)
	if !ok {
		return errors.New("the reply is not a protobuf message")
	}
	g.failure = string(message)
	response, _, _ := cutField(wire, inferResponse)
	output, _, _ := cutField(response, outputs)
	g.hasOutputs = output != nil
	for entry, rest, _ := cutField(response, parameters); entry != nil; entry, rest, _ = cutField(rest, parameters) {
		if name, _, _ := cutField(entry, key); string(name) == finalKey {
			parameter, _, _ := cutField(entry, value)
			flag, _, _ := cutField(parameter, boolParam)
			g.flagged, g.final = true, len(flag) > 0 && flag[0] != 0
		}
	}
	return nil
}

// cutField returns the content of the first field with a number, or nil, and the fields after it.
func cutField(wire []byte, wanted protowire.Number) (content, rest []byte, ok bool) {
	for len(wire) > 0 {
		number, kind, size := protowire.ConsumeField(wire)
		if size < 0 {
			return nil, nil, false
		}
		if number == wanted {
			_, _, tagSize := protowire.ConsumeTag(wire)
			if content = wire[tagSize:size]; kind == protowire.BytesType {
				content, _ = protowire.ConsumeBytes(content)
			}
			return content, wire[size:], true
		}
		wire = wire[size:]
	}
	return nil, nil, true
}

// encodeRequest returns a ModelInferRequest's bytes. Two of them, joined, are one with the fields of both.
func encodeRequest(request Request) ([]byte, error) {
	out := &pb.ModelInferRequest{ModelName: request.Model, ModelVersion: request.Version, Id: request.ID, Parameters: map[string]*pb.InferParameter{}}
	for _, p := range request.Parameters {
		out.Parameters[p.Key] = grpcapi.EncodeParameter(p.Value)
	}
	for _, t := range request.Inputs {
		out.Inputs = append(out.Inputs, &pb.ModelInferRequest_InferInputTensor{Name: t.Name, Datatype: t.Type.String(), Shape: t.Shape})
		out.RawInputContents = append(out.RawInputContents, t.Data)
	}
	for _, output := range request.Outputs {
		wanted := &pb.ModelInferRequest_InferRequestedOutputTensor{Name: output.Name}
		if output.Classes > 0 {
			wanted.Parameters = map[string]*pb.InferParameter{"classification": grpcapi.EncodeParameter(output.Classes)}
		}
		out.Outputs = append(out.Outputs, wanted)
	}
	return proto.Marshal(out)
}

func decodeOutputs(response *pb.ModelInferResponse) ([]tensor.Tensor, error) {
	raw := response.GetRawOutputContents()
	outputs := make([]tensor.Tensor, len(response.GetOutputs()))
	if len(raw) > 0 && len(raw) != len(outputs) {
		return nil, malformed(fmt.Errorf("it has %d outputs and %d raw contents", len(outputs), len(raw)))
	}
	for i, output := range response.GetOutputs() {
		t := tensor.Tensor{Name: output.GetName(), Type: tensor.ParseDataType(output.GetDatatype()), Shape: output.GetShape()}
		var err error
		switch {
		case !t.Type.Valid():
			err = fmt.Errorf("unknown datatype %s", infer.Quote(output.GetDatatype()))
		case len(raw) > 0:
			t.Data = raw[i]
		default:
			t.Data, err = grpcapi.DecodeContents(t.Type, t.Shape, output.GetContents())
		}
		if err != nil {
			return nil, malformed(fmt.Errorf("output %s: %w", infer.Quote(t.Name), err))
		}
		outputs[i] = t
	}
	return outputs, nil
}
