package kserve

import (
	"bufio"
	"bytes"
	"testing"

	"google.golang.org/protobuf/proto"

	"neso/internal/infer"
	"neso/internal/pb"
)

// A glance survives any bytes, and sees in a message what protobuf does. The input is read as HTTP too.
func FuzzReply(f *testing.F) {
	seed, _ := proto.Marshal(&pb.ModelStreamInferResponse{ErrorMessage: "no", InferResponse: &pb.ModelInferResponse{
		Parameters: map[string]*pb.InferParameter{finalKey: {ParameterChoice: &pb.InferParameter_BoolParam{BoolParam: true}}, "other": {}},
		Outputs:    []*pb.ModelInferResponse_InferOutputTensor{{Name: "y", Datatype: "INT8", Shape: []int64{2}}}, RawOutputContents: [][]byte{{1, 2}},
	}})
	f.Add(seed)
	f.Add([]byte("HTTP/1.1 400 Bad\r\nContent-Length: 18\r\n\r\n{\"error\":\"\\u001b\"}"))
	f.Add([]byte("HTTP/1.1 503 \r\nContent-Encoding: gzip\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\n\r\n"))
	f.Add([]byte("\x00\x00\x06\x04\x00"))
	f.Fuzz(func(t *testing.T, wire []byte) {
		checkHTTPReply(t, wire)
		var g glance
		_ = g.read(wire)
		var reply pb.ModelStreamInferResponse
		if (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(wire, &reply) != nil {
			return
		}
		// As a server writes it, with each field once.
		wire, _ = proto.Marshal(&reply)
		response := reply.GetInferResponse()
		final, flagged := response.GetParameters()[finalKey]
		if err := g.read(wire); err != nil || g != (glance{reply.GetErrorMessage(), len(response.GetOutputs()) > 0, flagged, final.GetBoolParam()}) {
			t.Errorf("%v was seen as %+v: %v", &reply, g, err)
		}
		outputs, err := decodeOutputs(response)
		if err == nil {
			err = makeUsable(outputs)
		}
		if err == nil && len(outputs) != len(response.GetOutputs()) || err != nil && infer.Printable(err.Error()) != err.Error() {
			t.Errorf("got %d outputs and %q", len(outputs), err)
		}
	})
}

// Whatever answers on the port, what the user is told is one printable line.
func checkHTTPReply(t *testing.T, reply []byte) {
	c := &httpConn{options: &Options{Address: "server"}, reader: bufio.NewReader(bytes.NewReader(reply))}
	err := c.awaitAnswer()
	if err == nil && c.response.ReadLimitBody(c.reader, 1<<16) == nil {
		if err = refusalIn(&c.response); (err == nil) != (c.response.StatusCode() == 200) {
			t.Fatalf("status %d gave %v", c.response.StatusCode(), err)
		}
	}
	if err != nil && infer.Printable(err.Error()) != err.Error() {
		t.Errorf("the error is not printable: %q", err)
	}
}

// An event gives whole tensors, or an error that is safe to print.
func FuzzEvent(f *testing.F) {
	f.Add(`{"model_name": "m", "text": ["a", "\u00e9"], "half": [[1, 2.5]], "flag": true}`)
	f.Add(`{"error": "\u001b"}`)
	model := &Model{Metadata: &pb.ModelMetadataResponse{Outputs: []*pb.ModelMetadataResponse_TensorMetadata{
		{Name: "text", Datatype: "BYTES"}, {Name: "half", Datatype: "FP16"}, {Name: "flag", Datatype: "BOOL"},
	}}}
	f.Fuzz(func(t *testing.T, data string) {
		outputs, err := readEvent(model, []byte(data))
		if err != nil && infer.Printable(err.Error()) != err.Error() {
			t.Errorf("the error is not printable: %q", err)
		}
		for i := 0; err == nil && i < len(outputs); i++ {
			if err := outputs[i].Check(); err != nil {
				t.Error(err)
			}
		}
	})
}
