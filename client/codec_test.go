package client

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	"neso/internal/pb"
)

func floatReply(size int) []byte {
	wire, _ := proto.Marshal(&pb.ModelInferResponse{
		ModelName: "m", ModelVersion: "1", RawOutputContents: [][]byte{make([]byte, 4*size)},
		Outputs: []*pb.ModelInferResponse_InferOutputTensor{{Name: "y", Datatype: "FP32", Shape: []int64{1, int64(size)}}},
	})
	return wire
}

// FuzzReplies checks that whatever is accepted can be read, and over gRPC as generated code reads it.
func FuzzReplies(f *testing.F) {
	f.Add(floatReply(2), 0)
	head := `{"model_name":"m","outputs":[{"name":"y","datatype":"BYTES","shape":[1],"parameters":{"binary_data_size":5}}]}`
	f.Add([]byte(head+"\x01\x00\x00\x00a"), len(head))
	f.Add([]byte(`{"y":[1,NaN],"s":"a"}`), 0)
	model := &ModelMetadata{Outputs: []TensorMetadata{{Name: "y", Type: FP16}, {Name: "s", Type: Bytes}}}
	f.Fuzz(func(t *testing.T, wire []byte, jsonSize int) {
		if r, err := decodeEvent(wire, &Request{}, model); err == nil && r.check() != nil {
			t.Fatalf("accepted the event %+v", r)
		}
		if r, err := decodeInferBody(wire, jsonSize); err == nil {
			for _, output := range r.Outputs {
				if _, err := Values[string](output); (err == nil) != (output.Type == Bytes) {
					t.Fatalf("reading %+v: %v", output, err)
				}
			}
		}
		var ours inferReply
		var theirs pb.ModelInferResponse
		if ours.decode(mem.BufferSlice{mem.SliceBuffer(wire)}) != nil || proto.Unmarshal(wire, &theirs) != nil || hasUnknown(&theirs) {
			return
		}
		for i, want := range theirs.GetOutputs() {
			if got := ours.Outputs[i]; got.Name != want.GetName() || !slices.Equal(got.Shape, want.GetShape()) || !bytes.Equal(got.Data, theirs.GetRawOutputContents()[i]) {
				t.Fatalf("got %+v, want %v", got, &theirs)
			}
		}
	})
}

func hasUnknown(m *pb.ModelInferResponse) bool {
	return len(m.ProtoReflect().GetUnknown()) > 0 ||
		slices.ContainsFunc(m.GetOutputs(), func(o *pb.ModelInferResponse_InferOutputTensor) bool { return len(o.ProtoReflect().GetUnknown()) > 0 })
}

// BenchmarkGRPCCodec is the client's own work for one call: a request out, and a reply into a slice.
func BenchmarkGRPCCodec(b *testing.B) {
	for _, size := range []int{16, 3 * 224 * 224} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			values, wire := make([]float32, size), mem.BufferSlice{mem.SliceBuffer(floatReply(size))}
			b.ReportAllocs()
			for b.Loop() {
				call := inferCall{Request: &Request{Model: "m", Inputs: []Tensor{NewTensor("x", values, 1, int64(size))}}}
				call.encode().Free()
				var reply inferReply
				if err := reply.decode(wire); err != nil {
					b.Fatal(err)
				}
				if _, err := Output[float32](&reply.Response, "y"); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
