package grpcapi

import (
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"neso/internal/infer"
	"neso/internal/overload"
	"neso/internal/pb"
	"neso/internal/shm"
	"neso/internal/shm/shmtest"
)

func parameter(key, value string) string {
	return ` parameters {key: "shared_memory_` + key + `" value {` + value + `}} `
}

const fourBytes = region + ` parameters {key: "shared_memory_byte_size" value {int64_param: 4}} `

var misplacedCases = map[string]string{
	region: "'shared_memory_byte_size' must be specified",

	parameter("region", `int64_param: 1`):                                 "as a string_param",
	region + parameter("byte_size", `string_param: "4"`):                  "a count of bytes",
	fourBytes + parameter("offset", `int64_param: -1`):                    "a count of bytes",
	fourBytes + parameter("offset", `uint64_param: 18446744073709551615`): "Invalid offset",
	fourBytes + `contents {uint_contents: 1}`:                             "must not be specified when using shared memory",
}

func TestTensorsInRegions(t *testing.T) {
	r, object := start(t, newFakeEngine(), Options{SharedMemory: new(shm.Registry)}), shmtest.New(t, "0123456789")
	check(t, errorOf(r.SystemSharedMemoryRegister(r.ctx, &pb.SystemSharedMemoryRegisterRequest{Name: "r", Key: object.Key, ByteSize: 10})))

	got, err := r.ModelInfer(r.ctx, request(t, `model_name: "echo"`+inputX("UINT8", "shape: 4 "+fourBytes)+
		`inputs {name: "y" datatype: "UINT8" shape: 2} raw_input_contents: "ab"
		outputs {name: "x" `+fourBytes+parameter("offset", "int64_param: 5")+`} outputs {name: "y"}`))
	check(t, err)
	wantMessage(t, got, `model_name: "echo" model_version: "3" raw_output_contents: ["", "ab"]
		outputs {name: "x" datatype: "UINT8" shape: 4} outputs {name: "y" datatype: "UINT8" shape: 2}`)
	object.Want("0123401239")

	for rest, want := range misplacedCases {
		_, err := r.ModelInfer(r.ctx, request(t, `model_name: "echo"`+inputX("UINT8", rest)))
		wantStatus(t, err, codes.InvalidArgument, "model 'echo': input 'x': ")
		wantStatus(t, err, codes.InvalidArgument, want)
	}
	check(t, errorOf(r.SystemSharedMemoryUnregister(r.ctx, &pb.SystemSharedMemoryUnregisterRequest{})))
	if object.Mapped() {
		t.Error("a request still holds the region")
	}
}

func FuzzSpans(f *testing.F) {
	for rest := range misplacedCases {
		wire, err := proto.Marshal(request(f, inputX("UINT8", rest)+`outputs {name: "x" `+fourBytes+`}`))
		check(f, err)
		f.Add(wire)
	}
	s, limits := &Server{regions: new(shm.Registry)}, overload.New(overload.Options{}, nil)
	check(f, s.regions.RegisterSystem("r", shmtest.New(f, "0123456789").Key, 0, 10))
	f.Fuzz(func(t *testing.T, wire []byte) {
		in, r := new(inferMessage), infer.Request{Context: t.Context()}
		in.hold = limits.Hold()
		defer in.hold.Release()
		if proto.Unmarshal(wire, &in.ModelInferRequest) != nil || in.decode(&r) != nil {
			return
		}
		transfer, err := s.beginTransfer(&r, in)
		err = transfer.Finish(&infer.Response{Outputs: r.Inputs}, err)
		if code := infer.CodeOf(err); err != nil && code != infer.InvalidArgument && code != infer.NotFound {
			t.Errorf("the client's mistake has code %d: %v", code, err)
		}
	})
}
