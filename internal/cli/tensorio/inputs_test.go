package tensorio

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"neso/client"
	"neso/internal/tensor"
)

func testInputs(stdin string) *Inputs {
	return &Inputs{
		Declared: []client.TensorMetadata{
			{Name: "x", Type: client.Int8, Shape: []int64{-1, 2}},
			{Name: "x:0", Type: client.FP32, Shape: []int64{-1, -1, -1}},
			{Name: "text", Type: client.Bytes, Shape: []int64{-1}},
			{Name: "on", Type: client.Bool},
		},
		Optional: []string{"x:0", "text", "on"},
		Stdin:    strings.NewReader(stdin),
	}
}

func outcome(in *Inputs, err error) string {
	if err != nil {
		return err.Error()
	}
	return strings.Join(strings.Fields(Text(&client.Response{Outputs: in.tensors})), " ")
}

func TestArguments(t *testing.T) {
	for _, test := range [][3]string{ // the argument, standard input, and part of the outcome
		{"x=1,2", "", "x INT8 [1,2] 1 2"},
		{"1 2 3 -4", "", "x INT8 [2,2] 1 2 3 -4"},
		{"x=[]", "", "x INT8 [0,2]"},
		{"@-", "\ufeff1, 2\r\n\r\n3, 4\r\n", "x INT8 [2,2] 1 2 3 4"},
		{"x@-", "\xff\xfe1\x00\n\x002\x00", "x INT8 [1,2] 1 2"},
		{"x@-", "1,2,\r,,\r3,4,\r", "x INT8 [2,2] 1 2 3 4"},
		{"x:0=[[0.1],[NaN]]", "", "x:0 FP32 [1,2,1] 0.1 NaN"},
		{"text=@a=[1]", "", `text BYTES [1] "@a=[1]"`},
		{`text:=["a","b"]`, "", `text BYTES [2] "a" "b"`},
		{"on=true", "", "on BOOL [] true"},
		{"x=1,2,3", "", "3 elements do not fill the shape [-1,2]"},
		{"x=[[1,2,3],[4,5,6]]", "", "expected the shape [-1,2], got [2,3]"},
		{"x=[[1],[2,3,4]]", "", "row 2 has the shape [3]"},
		{"x=1,128", "", "128"},
		{"x=1,,2", "", "input 'x'"},
		{"x@-", "a,b\n1,2", "no heading"},
		{"x=", "", "there are no values"},
		{"x:0=1,2,3,4", "", "in several ways"},
		{"txet=a", "", "there is no input 'txet'"},
	} {
		in := testInputs(test[1])
		if got := outcome(in, in.AddArgument(test[0])); !strings.Contains(got, test[2]) {
			t.Errorf("%s: got %q, want %q", test[0], got, test[2])
		}
	}
}

func TestFiles(t *testing.T) {
	for content, want := range map[string]string{
		`{"x": [1, 2], "text": "a"}`: `x INT8 [1,2] 1 2 text BYTES [1] "a"`,
		`{"inputs": [{"name": "x:0", "datatype": "FP32", "shape": [2,1,1], "data": [1, 2]}]}`: "x:0 FP32 [2,1,1] 1 2",
		`{"inputs": [{"name": "x", "datatype": "FP32", "data": [1, 2]}]}`:                     "expected the datatype INT8",
		`{"inputs": [{"name": "x", "data": [1, 2]}], "outputs": []}`:                          "not its 'outputs'",
		`{"inputs": [{"name": "x"}]}`:                                                         "has no data",
		`{"x": [1, 2], "x": [1, 2]}`:                                                          "given twice",
	} {
		in := testInputs(content)
		if got := outcome(in, in.AddFile("-")); !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", content, got, want)
		}
	}
}

func TestShapeFlag(t *testing.T) {
	in := testInputs("")
	in.Shapes = map[string]tensor.Shape{"x:0": {2, 2}}
	if got := outcome(in, in.AddArgument("x:0=1,2,3,4")); got != "x:0 FP32 [1,2,2] 1 2 3 4" {
		t.Error(got)
	}
}

func TestLargeOutputIsCutShort(t *testing.T) {
	got := Text(&client.Response{Outputs: []client.Tensor{client.NewTensor("y", make([]int8, 1001))}})
	if want := "y INT8 [1001]  0 0 0 0 0 0 0 0 ...\n  (--json, --raw and --save give all 1001)\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

// FuzzNPY checks that whatever is read is whole, and is written so that it reads the same.
func FuzzNPY(f *testing.F) {
	seed, _ := toNPY(client.NewTensor("", []int16{1, 2, 3, 4, 5, 6}, 2, 3))
	f.Add(seed)
	f.Add(bytes.Replace(bytes.Replace(seed, []byte("False"), []byte(" True"), 1), []byte("<i2"), []byte(">f2"), 1))
	f.Fuzz(func(t *testing.T, content []byte) {
		read, err := fromNPY(client.Int16, slices.Clone(content))
		if err != nil {
			return
		}
		written, _ := toNPY(read)
		again, err := fromNPY(client.Int16, written)
		if err != nil || !slices.Equal(again.Shape, read.Shape) || !bytes.Equal(again.Data, read.Data) {
			t.Fatalf("%+v came back as %+v (%v)", read, again, err)
		}
	})
}
