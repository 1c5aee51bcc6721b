package grpcapi

import (
	"encoding/hex"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/tensor"
)

func inputX(datatype, rest string) string {
	return `inputs {name: "x" datatype: "` + datatype + `" ` + rest + `} `
}

// The bytes are from Python's struct.pack.
var typedCases = []struct{ datatype, contents, hex string }{
	{"BOOL", `bool_contents: [true, false]`, "0100"},
	{"INT8", `int_contents: [-128, 127]`, "807f"},
	{"INT16", `int_contents: [-32768, 32767]`, "0080ff7f"},
	{"INT32", `int_contents: [-2147483648, 1]`, "0000008001000000"},
	{"INT64", `int64_contents: [-2, 1]`, "feffffffffffffff0100000000000000"},
	{"UINT8", `uint_contents: [0, 255]`, "00ff"},
	{"UINT16", `uint_contents: [1, 65535]`, "0100ffff"},
	{"UINT32", `uint_contents: [1, 4294967295]`, "01000000ffffffff"},
	{"UINT64", `uint64_contents: [1, 18446744073709551615]`, "0100000000000000ffffffffffffffff"},
	{"FP32", `fp32_contents: [1.5, -inf]`, "0000c03f000080ff"},
	{"FP64", `fp64_contents: [1.5, -2]`, "000000000000f83f00000000000000c0"},
	{"BYTES", `bytes_contents: ["", "\x00\xff"]`, "000000000200000000ff"},
}

func TestTypedContents(t *testing.T) {
	for _, c := range typedCases {
		var r infer.Request
		check(t, decodeRequest(&r, request(t, inputX(c.datatype, `shape: 2 contents {`+c.contents+`}`))))
		if got := r.Inputs[0]; got.Type.String() != c.datatype || hex.EncodeToString(got.Data) != c.hex {
			t.Errorf("%s: got %v %x, want %s", c.datatype, got.Type, got.Data, c.hex)
		}
	}
}

func TestEmptyTensorsNeedNoContents(t *testing.T) {
	for dataType := tensor.Bool; dataType <= tensor.BF16; dataType++ {
		var r infer.Request
		check(t, decodeRequest(&r, request(t, inputX(dataType.String(), `shape: [2, 0]`))))
		check(t, r.Inputs[0].Check())
	}
}

const fullRequest = `
	model_name: "m" model_version: "2" id: "r1"
	parameters {key: "z" value {double_param: 0.5}}
	parameters {key: "a" value {string_param: "text"}}
	parameters {key: "priority" value {uint64_param: 2}}
	parameters {key: "timeout" value {int64_param: 1500}}
	parameters {key: "sequence_id" value {int64_param: 7}}
	parameters {key: "sequence_start" value {bool_param: true}}
	parameters {key: "triton_enable_empty_final_response" value {bool_param: true}}
	inputs {name: "half" datatype: "FP16" shape: [1, 1] contents {}}
	inputs {name: "scalar" datatype: "UINT8"}
	raw_input_contents: ["\x00\x3c", "\x05"]
	outputs {name: "plain"}
	outputs {name: "top" parameters {key: "classification" value {int64_param: 3}}}`

func TestDecodeRequest(t *testing.T) {
	var got infer.Request
	check(t, decodeRequest(&got, request(t, fullRequest)))
	want := infer.Request{
		Model: "m", Version: 2, ID: "r1", Priority: 2, Timeout: 1500 * time.Microsecond,
		Sequence:   infer.Sequence{ID: uint64(7), Start: true},
		Parameters: infer.Parameters{{Key: "a", Value: "text"}, {Key: "z", Value: 0.5}},
		Inputs: []tensor.Tensor{
			{Name: "half", Type: tensor.FP16, Shape: tensor.Shape{1, 1}, Data: []byte{0, 0x3c}},
			{Name: "scalar", Type: tensor.Uint8, Data: []byte{5}},
		},
		Outputs: []infer.RequestedOutput{{Name: "plain"}, {Name: "top", Classes: 3}},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

const region = `parameters {key: "shared_memory_region" value {string_param: "r"}}`

var refusedCases = []struct {
	request string
	code    codes.Code
	text    string
}{
	{`model_version: "one"`, codes.InvalidArgument, "invalid model version 'one'"},
	{inputX("FLOAT", ``), codes.InvalidArgument, "input 'x': unknown datatype 'FLOAT'"},
	{inputX("BOOL", strings.Repeat("shape: 0 ", tensor.MaxRank+1)), codes.InvalidArgument, "65 dimensions"},
	{inputX("BOOL", `shape: -1`), codes.InvalidArgument, "negative dimension"},
	{inputX("BOOL", `shape: [4294967296, 4294967296]`), codes.InvalidArgument, "too many elements"},
	{inputX("INT8", `contents {int_contents: 128}`), codes.InvalidArgument, "128, which does not fit in INT8"},
	{inputX("INT8", `contents {int_contents: -129}`), codes.InvalidArgument, "does not fit in INT8"},
	{inputX("INT16", `contents {int_contents: 32768}`), codes.InvalidArgument, "does not fit in INT16"},
	{inputX("UINT8", `contents {uint_contents: 256}`), codes.InvalidArgument, "does not fit in UINT8"},
	{inputX("UINT16", `contents {uint_contents: 65536}`), codes.InvalidArgument, "does not fit in UINT16"},
	{inputX("FP16", `contents {fp32_contents: 1}`), codes.InvalidArgument, "send the inputs in raw_input_contents"},
	{inputX("FP32", `contents {fp64_contents: 1}`), codes.InvalidArgument, "belong in contents.fp32_contents"},
	{inputX("FP32", `shape: 2 contents {fp32_contents: 1}`), codes.InvalidArgument, "expected 2 values"},
	{inputX("FP32", `shape: 0 contents {fp32_contents: 1}`), codes.InvalidArgument, "expected 0 values"},
	{inputX("FP32", `shape: 2`), codes.InvalidArgument, "got 0"},
	{inputX("BOOL", ``) + inputX("BOOL", `contents {bool_contents: true}`) + `raw_input_contents: "\x01"`, codes.InvalidArgument, "must not be specified when using raw_input_contents"},
	{inputX("BOOL", ``) + inputX("BOOL", ``) + `raw_input_contents: "\x01"`, codes.InvalidArgument, "1 entries for 2 inputs"},
	{`raw_input_contents: "\x01"`, codes.InvalidArgument, "1 entries for 0 inputs"},
	{`parameters {key: "k"}`, codes.InvalidArgument, "'k' has no value"},
	{`parameters {key: "triton_k" value {bool_param: true}}`, codes.InvalidArgument, "reserved"},
	{`parameters {key: "triton_enable_empty_final_response" value {int64_param: 1}}`, codes.InvalidArgument, "expected a bool_param"},
	{`outputs {name: "y" parameters {key: "classification" value {int64_param: -1}}}`, codes.InvalidArgument, "output 'y': parameter 'classification'"},
	{`outputs {name: "y" parameters {key: "classification" value {string_param: "3"}}}`, codes.InvalidArgument, "count of classes"},
	{inputX("BOOL", region), codes.Unimplemented, "input 'x': client shared memory is disabled"},
	{`outputs {name: "y" ` + region + `}`, codes.Unimplemented, "output 'y': client shared memory is disabled"},
}

func TestRefusedRequests(t *testing.T) {
	r := start(t, newFakeEngine(), Options{})
	for _, c := range refusedCases {
		_, err := r.ModelInfer(r.ctx, request(t, `model_name: "echo" `+c.request))
		wantStatus(t, err, c.code, c.text)
		wantStatus(t, err, c.code, "model 'echo': ")
	}
}

func FuzzDecodeRequest(f *testing.F) {
	seed := func(text string) {
		wire, err := proto.Marshal(request(f, text))
		check(f, err)
		f.Add(wire)
	}
	seed(fullRequest)
	for _, c := range typedCases {
		seed(inputX(c.datatype, `shape: 2 contents {`+c.contents+`}`))
	}
	for _, c := range refusedCases {
		seed(c.request)
	}
	f.Fuzz(func(t *testing.T, wire []byte) {
		var in pb.ModelInferRequest
		if proto.Unmarshal(wire, &in) != nil {
			return
		}
		var r infer.Request
		if err := decodeRequest(&r, &in); err != nil {
			if code := infer.CodeOf(err); code != infer.InvalidArgument && code != infer.Unsupported {
				t.Fatalf("the client's mistake has code %d: %v", code, err)
			}
			return
		}
		for i, input := range r.Inputs {
			if len(in.RawInputContents) == 0 && !inRegion(in.Inputs[i].Parameters) { // the engine checks raw bytes
				check(t, input.Check())
			}
		}
		// Whatever came in can go out again.
		var out pb.ModelInferResponse
		check(t, encodeResponse(&out, &in, 1, &infer.Response{Outputs: r.Inputs, Parameters: r.Parameters}))
		check(t, errorOf(proto.Marshal(&out)))
	})
}
