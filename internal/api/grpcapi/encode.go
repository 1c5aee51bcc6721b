package grpcapi

import (
	"fmt"
	"strconv"

	"neso/internal/infer"
	"neso/internal/pb"
)

// encodeResponse fills out with the reply to in. The message shares the outputs'
// bytes, so it must be sent before they are released.
func encodeResponse(out *pb.ModelInferResponse, in *pb.ModelInferRequest, version int64, response *infer.Response) error {
	out.ModelName, out.ModelVersion, out.Id = in.ModelName, strconv.FormatInt(version, 10), in.Id
	for _, parameter := range response.Parameters {
		value := EncodeParameter(parameter.Value)
		if value == nil {
			return inModel(in.ModelName, fmt.Errorf("response parameter %s is a %T, which gRPC cannot carry", infer.Quote(parameter.Key), parameter.Value))
		}
		setParameter(out, validText(parameter.Key), value)
	}

	headers := make([]pb.ModelInferResponse_InferOutputTensor, len(response.Outputs))
	out.Outputs = make([]*pb.ModelInferResponse_InferOutputTensor, len(headers))
	out.RawOutputContents = make([][]byte, len(headers))
	for i := range headers {
		header, output := &headers[i], &response.Outputs[i]
		header.Name, header.Datatype, header.Shape = output.Name, output.Type.String(), output.Shape
		out.Outputs[i], out.RawOutputContents[i] = header, output.Data
	}
	return nil
}

func setParameter(out *pb.ModelInferResponse, key string, value *pb.InferParameter) {
	if out.Parameters == nil {
		out.Parameters = map[string]*pb.InferParameter{}
	}
	out.Parameters[key] = value
}

// EncodeParameter returns nil for a type that no parameter may have.
func EncodeParameter(value any) *pb.InferParameter {
	switch value := value.(type) {
	case bool:
		return &pb.InferParameter{ParameterChoice: &pb.InferParameter_BoolParam{BoolParam: value}}
	case int64:
		return &pb.InferParameter{ParameterChoice: &pb.InferParameter_Int64Param{Int64Param: value}}
	case uint64:
		return &pb.InferParameter{ParameterChoice: &pb.InferParameter_Uint64Param{Uint64Param: value}}
	case float64:
		return &pb.InferParameter{ParameterChoice: &pb.InferParameter_DoubleParam{DoubleParam: value}}
	case string:
		return &pb.InferParameter{ParameterChoice: &pb.InferParameter_StringParam{StringParam: validText(value)}}
	default:
		return nil
	}
}
