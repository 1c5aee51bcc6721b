package codec

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"neso/internal/api"
	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/tensor"
)

const testLimit = 1 << 16

func oneInput(datatype, shape, data string) string {
	return fmt.Sprintf(`{"inputs":[{"name":"x","datatype":%q,"shape":%s,"data":%s}]}`, datatype, shape, data)
}

// answer decodes a request and encodes its inputs as the response.
func answer(text, binary string) (string, error) {
	var d Decoder
	r := infer.Request{Model: "m", Version: 1}
	if err := d.Decode(&r, []byte(text), []byte(binary), testLimit); err != nil {
		return "", err
	}
	reply, _, err := d.AppendResponse(nil, &r, &infer.Response{Outputs: r.Inputs})
	return string(reply), err
}

func TestDataSpellings(t *testing.T) {
	for _, c := range []struct{ datatype, shape, sent, want string }{
		{"FP32", "[2,2]", "[ [1, 2.5],\r\n\t[-0, 1e2] ]", "[1.0,2.5,-0.0,100.0]"},
		{"FP32", "[3]", "[NaN,Infinity,-Infinity]", "[NaN,Infinity,-Infinity]"},
		{"FP64", "[3]", "[NaN,Inf,1e300]", "[NaN,Infinity,1e+300]"},
		{"FP16", "[3]", "[0.1,65504,NaN]", "[0.0999755859375,65504.0,NaN]"},
		{"BF16", "[2]", "[3.14159,-Infinity]", "[3.140625,-Infinity]"},
		{"INT32", "[3]", "[3.0,1e3,-0]", "[3,1000,0]"},
		{"UINT64", "[1]", "[18446744073709551615.0]", "[18446744073709551615]"},
		{"INT64", "[]", "[-9223372036854775808]", "[-9223372036854775808]"},
		{"FP32", "[2,0]", "[[],[]]", "[]"},
		{"BYTES", "[0]", "[]", "[]"},
		{"BYTES", "[4]", `["","a\u0000\/\"","\ud83d\ude00é","\b\n"]`, `["","a\u0000/\"","😀é","\u0008\n"]`},
	} {
		got, err := answer(oneInput(c.datatype, c.shape, c.sent), "")
		want := fmt.Sprintf(`{"model_name":"m","model_version":"1","outputs":[{"name":"x","datatype":%q,"shape":%s,"data":%s}]}`, c.datatype, c.shape, c.want)
		if got != want {
			t.Errorf("%s %s:\n got %s, %v\nwant %s", c.datatype, c.sent, got, err, want)
		}
	}
}

func TestRequestFields(t *testing.T) {
	text := "\ufeff" + `{"extra":{"a":[1,{"b":null}],"c":{}},"id":"r\u00e9q","parameters":{"priority":2,"timeout":1500,"sequence_id":"s","sequence_start":true,
		"big":18446744073709551615,"small":-3,"real":2.0,"text":"t","flag":false,"unset":null,"binary_data_output":true},
		"outputs":[{"parameters":{"classification":3},"name":"y"}],
		"inputs":[{"data":[7],"parameters":{"content_type":"np"},"shape":[1],"datatype":"UINT8","n\u0061me":"a"},
		{"name":"b","shape":[2],"datatype":"UINT8","parameters":{"binary_data_size":2},"data":null}]}`
	var d Decoder
	var got infer.Request
	if err := d.Decode(&got, []byte(text), []byte{8, 9}, testLimit); err != nil {
		t.Fatal(err)
	}
	want := infer.Request{
		ID: "réq", Priority: 2, Timeout: 1500 * time.Microsecond, Sequence: infer.Sequence{ID: "s", Start: true},
		Parameters: infer.Parameters{
			{Key: "big", Value: uint64(1<<64 - 1)},
			{Key: "small", Value: int64(-3)},
			{Key: "real", Value: 2.0},
			{Key: "text", Value: "t"},
			{Key: "flag", Value: false},
		},
		Inputs: []tensor.Tensor{
			{Name: "a", Type: tensor.Uint8, Shape: tensor.Shape{1}, Data: []byte{7}},
			{Name: "b", Type: tensor.Uint8, Shape: tensor.Shape{2}, Data: []byte{8, 9}},
		},
		Outputs: []infer.RequestedOutput{{Name: "y", Classes: 3}},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

var refusals = []struct{ text, binary, want string }{
	{"", "", "expected an object with 'inputs', in UTF-8, at byte 0 of the JSON, got the end of the text"},
	{`{"instances":[[1]]}`, "", "the request has no 'inputs'"},
	{`{"inputs":[]} x`, "", "expected nothing more"},
	{`{"inputs":[],}`, "", "expected a key in double quotes at byte 13 of the JSON, got '}'"},
	{`{"inputs":[],"inputs":[]}`, "", "'inputs' appears twice"},
	{`{"id":7,"inputs":[]}`, "", "expected a string for 'id' at byte 6 of the JSON, got '7'"},
	{`{"inputs":[{"shape":[1]}]}`, "", "inputs[0]: 'name' is missing"},
	{`{"inputs":[{"name":"x","shape":[1],"data":[1]}]}`, "", "input 'x': 'datatype' is missing"},
	{`{"inputs":[{"name":"x","datatype":"BOOL","data":[true]}]}`, "", "input 'x': 'shape' is missing"},
	{`{"inputs":[{"name":"x","datatype":"BOOL","shape":[1]}]}`, "", "got neither"},
	{`{"inputs":[{"data":[256],"datatype":"UINT8","shape":[1],"name":"x"}]}`, "", "input 'x': element 0: expected a whole number from 0 to 255"},
	{`{"inputs":[{"datatype":"float","shape":[1],"name":"x"}]}`, "", "input 'x': expected one of BOOL, "},
	{`{"inputs":[{"shape":[-1],"name":"x"}]}`, "", "input 'x': expected a whole number from 0 in 'shape'"},
	{oneInput("FP32", "["+strings.Repeat("1,", 64)+"1]", "[1]"), "", "more than 64 dimensions"},
	{oneInput("FP32", "[4294967296,4294967296]", "[]"), "", "too many elements"},
	{oneInput("FP64", "[8193]", "[1]"), "", "--http-max-input-size"},
	{oneInput("BYTES", "[1]", `["`+strings.Repeat("a", testLimit)+`"]`), "", "--http-max-input-size"},
	{oneInput("FP32", "[2,2]", "[1,2,3]"), "", "input 'x': expected 4 elements for shape [2,2], got 3"},
	{oneInput("FP32", "[1]", "[1,[2,3]]"), "", "expected 1 elements for shape [1], got 3"},
	{oneInput("FP32", "[1]", "1"), "", "expected an array for 'data'"},
	{oneInput("FP32", "[2]", `[1,"2"]`), "", `element 1: expected a number within the range of FP32, NaN or Infinity at byte 63 of the JSON, got '"2"'`},
	{oneInput("FP32", "[1]", "[null]"), "", "got 'null'"},
	{oneInput("FP32", "[1]", "[1e39]"), "", "got '1e39'"},
	{oneInput("FP16", "[1]", "[65520]"), "", "got '65520'"},
	{oneInput("FP32", "[1]", "[1,]"), "", "expected a value"},
	{oneInput("FP32", "[2]", "[1 2]"), "", "expected ',' or ']'"},
	{oneInput("INT8", "[1]", "[-129]"), "", "from -128 to 127 for INT8"},
	{oneInput("UINT32", "[1]", "[-1]"), "", "from 0 to 4294967295 for UINT32"},
	{oneInput("INT64", "[1]", "[9223372036854775808]"), "", "from -9223372036854775808 to 9223372036854775807"},
	{oneInput("UINT64", "[1]", "[18446744073709551616]"), "", "got '18446744073709551616'"},
	{oneInput("INT32", "[1]", "[1.5]"), "", "got '1.5'"},
	{oneInput("INT32", "[1]", "[NaN]"), "", "got 'NaN'"},
	{oneInput("BOOL", "[1]", "[1]"), "", "expected true or false for BOOL"},
	{oneInput("BYTES", "[1]", "[1]"), "", "expected a string for BYTES"},
	{oneInput("BYTES", "[1]", "[\"caf\xe9\"]"), "", "expected UTF-8"},
	{oneInput("BYTES", "[1]", `["\ud83d"]`), "", "surrogate pair"},
	{oneInput("BYTES", "[1]", `["C:\Users"]`), "", "expected an escape"},
	{oneInput("BYTES", "[1]", "[\"a\nb\"]"), "", "control character"},
	{oneInput("FP32", "[1]", strings.Repeat("[", 101)+"1"+strings.Repeat("]", 101)), "", "nested more than 100 deep"},
	{`{"extra":` + strings.Repeat(`{"a":[`, 51), "", "nested more than 100 deep"},
	{`{"outputs":[` + strings.Repeat(`{"name":"y"},`, api.MaxListed) + `{"name":"y"}]}`, "", "more than 4096 outputs"},
	{`{"inputs":[],"outputs":["y"]}`, "", `outputs[0]: expected an object such as {"name":...}`},
	{`{"inputs":[],"outputs":[{"name":"y","parameters":{"classification":-1}}]}`, "", "output 'y': expected a whole number from 0 for 'classification'"},
	{`{"inputs":[],"parameters":{"p":[1]}}`, "", "parameter 'p': expected a string, a number, true or false"},
	{`{"inputs":[],"parameters":{"p":-9223372036854775809}}`, "", "fits 64 bits"},
	{`{"inputs":[],"parameters":{"priority":"high"}}`, "", "parameter 'priority'"},
	{`{"inputs":[{"name":"x","datatype":"UINT8","shape":[1],"data":[1],"parameters":{"binary_data_size":1}}]}`, "a", "got both"},
	{`{"inputs":[{"name":"x","datatype":"UINT8","shape":[2],"parameters":{"binary_data_size":2}}]}`, "a", "input 'x': expected 2 bytes after the JSON, as binary_data_size says, got 1"},
	{`{"inputs":[{"name":"x","datatype":"UINT8","shape":[2],"parameters":{"binary_data_size":2}}]}`, "abc", "expected 2 bytes after the JSON, the sum of the inputs' binary_data_size, got 3"},
	{`{"inputs":[{"name":"x","datatype":"BYTES","shape":[1],"parameters":{"binary_data_size":5}}]}`, "\x01\x00\x00\x00\xff", "output 'x': element 0 is not UTF-8"},
}

func TestRefusals(t *testing.T) {
	for _, c := range refusals {
		_, err := answer(c.text, c.binary)
		if err == nil || infer.CodeOf(err) != infer.InvalidArgument || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.100s:\n got %v\nwant %s", c.text, err, c.want)
		}
	}
}

func TestAClaimedShapeReservesNothing(t *testing.T) {
	var d Decoder
	err := d.Decode(new(infer.Request), []byte(oneInput("FP64", "[1000000000]", "[1]")), nil, 1<<40)
	if err == nil || cap(d.arena) > 1024 {
		t.Errorf("got %v with %d bytes reserved", err, cap(d.arena))
	}
}

func TestBinaryOutputsFollowTheRequest(t *testing.T) {
	const inputs = `{"inputs":[{"name":"a","datatype":"UINT8","shape":[1],"data":[65]},{"name":"b","datatype":"UINT8","shape":[1],"data":[66]}],`
	for rest, want := range map[string]string{
		`"parameters":{"binary_data_output":true}}`:                                       "AB",
		`"parameters":{"binary_data_output":true},"outputs":[{"name":"a"},{"name":"b"}]}`: "",
		`"outputs":[{"name":"a"},{"name":"b","parameters":{"binary_data":true}}]}`:        "B",
	} {
		got, err := answer(inputs+rest, "")
		if !strings.HasSuffix(got, "}]}"+want) || strings.Count(got, `"binary_data_size":1`) != len(want) {
			t.Errorf("%s: got %s, %v", rest, got, err)
		}
	}
}

func TestResponseParameters(t *testing.T) {
	parameters := infer.Parameters{{Key: "s", Value: `"`}, {Key: "i", Value: int64(-1)}, {Key: "f", Value: 2.0}, {Key: "b", Value: true}}
	got, _, err := new(Decoder).AppendResponse(nil, &infer.Request{ID: "7", Model: "m", Version: 3}, &infer.Response{Parameters: parameters})
	if want := `{"id":"7","model_name":"m","model_version":"3","parameters":{"s":"\"","i":-1,"f":2.0,"b":true},"outputs":[]}`; string(got) != want {
		t.Errorf("got %s, %v\nwant %s", got, err, want)
	}
}

func rawModel(kind tensor.DataType, maxBatchSize int32, dims ...int64) *pb.ModelConfig {
	return &pb.ModelConfig{MaxBatchSize: maxBatchSize, Input: []*pb.ModelInput{{Name: "x", DataType: pb.DataType(kind), Dims: dims}}}
}

func TestRawRequests(t *testing.T) {
	for _, c := range []struct {
		cfg        *pb.ModelConfig
		body, want string
	}{
		{rawModel(tensor.Int16, 0, 2), "abcd", `[2] "abcd"`},
		{rawModel(tensor.Uint8, 8, -1, 2), "abcdef", `[1,3,2] "abcdef"`},
		{rawModel(tensor.FP32, 0, -1), "", `[0] ""`},
		{rawModel(tensor.Bytes, 8, 1), "ab", `[1,1] "\x02\x00\x00\x00ab"`},
		{rawModel(tensor.Int16, 0, 2), "abc", "input 'x': expected 4 bytes for INT16 of shape [2], got 3"},
		{rawModel(tensor.FP32, 0, -1), "abcde", "expected a multiple of 4 bytes for FP32 of shape [-1], got 5"},
		{rawModel(tensor.FP32, 0, -1, -1), "abcd", "at most one variable dimension"},
		{rawModel(tensor.Bytes, 0, 2), "ab", "carries one BYTES element"},
		{&pb.ModelConfig{}, "ab", "needs a model with one input, and this has 0"},
	} {
		var r infer.Request
		err := new(Decoder).DecodeRaw(&r, []byte(c.body), c.cfg)
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprintf("%v %q", r.Inputs[0].Shape, r.Inputs[0].Data)
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%v with %q: got %s, want %s", c.cfg, c.body, got, c.want)
		}
	}
}

func TestRecycleDropsWhatWouldPinMemory(t *testing.T) {
	for _, c := range []struct {
		used, size int
		kept       bool
	}{{10, 4 << 10, true}, {1 << 20, 2 << 20, true}, {10, 1 << 20, false}, {9 << 20, 9 << 20, false}} {
		if got := Recycle(make([]byte, c.used, c.size)); len(got) != 0 || (cap(got) > 0) != c.kept {
			t.Errorf("%d of %d bytes used: got length %d and capacity %d", c.used, c.size, len(got), cap(got))
		}
	}
}
