package grpcapi

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	"neso/internal/api"
	"neso/internal/pb"
)

type (
	inputs  = []*pb.ModelInferRequest_InferInputTensor
	outputs = []*pb.ModelInferRequest_InferRequestedOutputTensor
)

func manyParameters(count int) map[string]*pb.InferParameter {
	parameters := map[string]*pb.InferParameter{}
	for i := range count {
		parameters[fmt.Sprint("p", i)] = EncodeParameter(true)
	}
	return parameters
}

func TestFootprint(t *testing.T) {
	const limit, tooMany = 4 << 20, api.MaxListed + 1
	typed := func(contents *pb.InferTensorContents) *pb.ModelInferRequest {
		return &pb.ModelInferRequest{Inputs: inputs{{Contents: contents}}}
	}
	for name, c := range map[string]struct {
		in   proto.Message
		want string
	}{
		"most inputs":        {&pb.ModelInferRequest{ModelName: "m", Inputs: make(inputs, api.MaxListed)}, ""},
		"inputs":             {&pb.ModelInferRequest{Inputs: make(inputs, tooMany)}, "more than 4096 inputs"},
		"outputs":            {&pb.ModelInferRequest{Outputs: make(outputs, tooMany)}, "more than 4096 outputs"},
		"raw contents":       {&pb.ModelInferRequest{RawInputContents: make([][]byte, tooMany)}, "more than 4096 raw_input_contents"},
		"parameters":         {&pb.ModelInferRequest{Parameters: manyParameters(tooMany)}, "more than 4096 parameters"},
		"tensor parameters":  {&pb.ModelInferRequest{Outputs: outputs{{Parameters: manyParameters(tooMany)}}}, "more than 4096 parameters"},
		"lists within lists": {&pb.ModelInferRequest{Inputs: slices.Repeat(inputs{{Parameters: manyParameters(200)}}, 200)}, "once decoded"},
		"shape":              {&pb.ModelInferRequest{Inputs: inputs{{Shape: make([]int64, limit/4)}}}, "once decoded"},
		"many strings":       {typed(&pb.InferTensorContents{BytesContents: make([][]byte, limit/32)}), ""},
		"too many strings":   {typed(&pb.InferTensorContents{BytesContents: make([][]byte, limit/16)}), "once decoded"},
		"small integers":     {typed(&pb.InferTensorContents{Int64Contents: make([]int64, limit/8)}), "once decoded"},
		"long integers":      {typed(&pb.InferTensorContents{Int64Contents: slices.Repeat([]int64{-1}, limit/16)}), ""},
		"floats":             {typed(&pb.InferTensorContents{Fp32Contents: make([]float32, limit/4-100)}), ""},
		"raw bytes":          {echoBytes(make([]byte, limit-100)), ""},
		"another call": {&pb.TraceSettingRequest{Settings: map[string]*pb.TraceSettingRequest_SettingValue{
			"level": {Value: make([]string, tooMany)},
		}}, "more than 4096 value"},
	} {
		wire, err := proto.Marshal(c.in)
		check(t, err)
		if err := checkFootprint(wire, c.in, limit); (err == nil) != (c.want == "") || !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

func TestRefusalComesBeforeTheMemory(t *testing.T) {
	const emptyInput = "\x2a\x00"
	wire := mem.BufferSlice{mem.SliceBuffer(bytes.Repeat([]byte(emptyInput), 200_000))}
	var in inferMessage
	allocations := testing.AllocsPerRun(1, func() { check(t, (&codec{limit: 1 << 30}).Unmarshal(wire, &in)) })
	if in.refusal == nil || allocations > 100 {
		t.Errorf("got %v after %v allocations", in.refusal, allocations)
	}
}

func TestRefusalFailsOnlyItsRequest(t *testing.T) {
	engine := newFakeEngine()
	r := start(t, engine, Options{})
	const want = "model 'echo': the request has more than 4096 inputs"
	in := &pb.ModelInferRequest{ModelName: "echo", Id: "a", Inputs: make(inputs, api.MaxListed+1)}
	wantStatus(t, errorOf(r.ModelInfer(r.ctx, in)), codes.InvalidArgument, want)

	s := openStream(r.ctx, t, r, engine)
	check(t, s.Send(in))
	out, err := s.Recv()
	check(t, err)
	wantMessage(t, out, fmt.Sprintf("error_message: %q infer_response { id: 'a' }", want))
	s.send("echo", "b", "")
	s.want("b final")
}
