package codec

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"

	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/tensor"
)

var writerConfig = &pb.ModelConfig{MaxBatchSize: 8, Input: []*pb.ModelInput{
	{Name: "text", DataType: pb.DataType_TYPE_STRING, Dims: []int64{1}},
	{Name: "stream", DataType: pb.DataType_TYPE_BOOL, Dims: []int64{1}},
	{Name: "ids", DataType: pb.DataType_TYPE_INT64, Dims: []int64{-1}},
	{Name: "pairs", DataType: pb.DataType_TYPE_FP32, Dims: []int64{-1, 2}},
}}

func TestDecodeGenerate(t *testing.T) {
	for body, want := range map[string]string{
		`{"text":"hi","stream":true}`:                 `text[1,1] stream[1,1] "text":"hi","stream":true}`,
		`{"text":["a","b"],"ids":[]}`:                 `text[2,1] ids[1,0] "text":["a","b"],"ids":[]}`,
		`{"pairs":[[1,2],[3,4]],"ids":null}`:          `pairs[1,2,2] "pairs":[1.0,2.0,3.0,4.0]}`,
		`{"parameters":{"ids":[7],"p":0.5,"q":null}}`: `ids[1,1] "p":0.5,"ids":7}`,
		`{"sequence_id":4,"priority":"high"}`:         `"sequence_id":4,"priority":"high"}`,
		`{"model_name":"other","a":1,"a":2}`:          `"a":1}`,
		`{"pairs":[1,2,3]}`:                           "input 'pairs': 3 elements do not fill the shape [-1,-1,2]",
		`{"text":1}`:                                  "input 'text': expected a string for BYTES",
		`{"ids":[1,{}]}`:                              "input 'ids': element 1: expected a whole number",
		`{"ids":[1,2,3,4,5,6,7,8,9]}`:                 "input 'ids': INT64 of shape [1,9] makes the decoded tensors larger",
		`{"ids":1,"parameters":{"ids":2}}`:            "input 'ids' appears twice",
		`{"txet":["a"]}`:                              "'txet' names no input, so it is a parameter: expected a string, a number",
		`{"parameters":1}`:                            "expected an object for 'parameters'",
		`{"triton_x":1}`:                              "parameter 'triton_x': keys that start with 'triton_' are reserved",
		`{"id":1}`:                                    "expected a string for 'id'",
		`{} {}`:                                       "expected nothing more",
		``:                                            "expected an object with a key for each input",
	} {
		var r infer.Request
		var got strings.Builder
		if err := new(Decoder).DecodeGenerate(&r, []byte(body), writerConfig, 64); err != nil {
			got.WriteString(err.Error())
		} else {
			for _, input := range r.Inputs {
				fmt.Fprintf(&got, "%s%v ", input.Name, input.Shape)
			}
			echo := new(Flattener).Append(nil, &r, &infer.Response{Outputs: r.Inputs, Parameters: r.Parameters})
			got.WriteString(strings.TrimPrefix(string(echo), `{"model_name":"","model_version":"0",`))
		}
		if !strings.HasPrefix(got.String(), want) {
			t.Errorf("%s gave %s, want %s", body, &got, want)
		}
	}
}

// streamed returns the texts that a client gets for a response of two elements.
func streamed(t *testing.T, f *Flattener, first, second string) []string {
	output := tensor.Tensor{Name: "t", Type: tensor.Bytes, Shape: tensor.Shape{2}, Data: tensor.AppendString(tensor.AppendString(nil, first), second)}
	text := f.Append(nil, &infer.Request{}, &infer.Response{Outputs: []tensor.Tensor{output}})
	var parsed struct{ T []string }
	if err := json.Unmarshal(text, &parsed); err != nil || !utf8.Valid(text) {
		t.Fatalf("%q: %v", text, err)
	}
	return parsed.T
}

func TestEachElementIsSentInWholeCharacters(t *testing.T) {
	var f Flattener
	// The first element brings new bytes, and the second all of its text so far.
	for _, c := range [][4]string{
		{"a\xf0\x9f", "\xc3", "a", ""},
		{"", "é", "", "é"},
		{"\x99", "é\xe2\x82", "", "é"},
		{"\x82\xffb", "é€", "🙂\ufffdb", "é€"},
	} {
		if got := streamed(t, &f, c[0], c[1]); got[0] != c[2] || got[1] != c[3] {
			t.Errorf("%q gave %q, want %q", c[:2], got, c[2:])
		}
	}
}

// FuzzGenerate decodes any text, and also streams it in pieces of any size.
func FuzzGenerate(f *testing.F) {
	f.Add(`{"id":"é€🙂","text":["a","\u00e9"],"parameters":{"pairs":[[1,NaN]],"stream":false,"seed":1e3}}`, uint8(0))
	f.Add(`{"ids":[[],[1]],"text":"`+"\xf0\x9f", uint8(2))
	f.Fuzz(func(t *testing.T, text string, size uint8) {
		var r infer.Request
		if err := new(Decoder).DecodeGenerate(&r, []byte(text), writerConfig, 1<<12); err == nil {
			for _, input := range r.Inputs {
				if err := input.Check(); err != nil {
					t.Errorf("%s: %v", input.Name, err)
				}
			}
		} else if infer.CodeOf(err) != infer.InvalidArgument {
			t.Errorf("the client is not blamed for %v", err)
		}

		var flattener Flattener
		var got strings.Builder
		for rest := text; rest != ""; {
			piece := rest[:min(len(rest), int(size)+1)]
			got.WriteString(streamed(t, &flattener, piece, "")[0])
			rest = rest[len(piece):]
		}
		if utf8.ValidString(text) && got.String() != text {
			t.Errorf("streamed %q", got.String())
		}
	})
}
