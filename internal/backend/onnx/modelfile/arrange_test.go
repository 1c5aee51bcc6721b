package modelfile

import (
	"bytes"
	"strings"
	"testing"

	"neso/internal/pb/onnxpb"
)

func saved(name string, pairs ...string) *onnxpb.Tensor {
	t := &onnxpb.Tensor{Name: &name, DataLocation: new(int32(1))}
	for _, pair := range pairs {
		key, value, _ := strings.Cut(pair, "=")
		t.ExternalData = append(t.ExternalData, &onnxpb.Tensor_Entry{Key: &key, Value: &value})
	}
	return t
}

func twoWeights() *onnxpb.Model {
	return &onnxpb.Model{Graph: &onnxpb.Graph{
		Node: nodes("h MatMul x early; y MatMul h late"),
		Initializer: []*onnxpb.Tensor{
			{Name: new("late")},
			saved("late", "location=old", "offset=0", "length=2", "prepacked_0=MatMul+1|2;3;0|5;1;0"),
			saved("early", "location=old", "offset=6", "length=1", "prepacked_0=MatMul+2|2;3;0"),
		},
	}}
}

func TestArrangeAlignsRawWeightsInOrderOfUseAndThenPackedOnes(t *testing.T) {
	model, file := twoWeights(), new(bytes.Buffer)
	layout, err := Arrange(model, strings.NewReader("llPPPQe"), file, "new")
	if want := (Layout{Raw: 4098, Packed: 8191}); err != nil || layout != want {
		t.Fatalf("got %v, %v; want %v", layout, err, want)
	}
	want := make([]byte, 3*4096+1)
	for page, content := range []string{"e", "ll", "PPP", "Q"} {
		copy(want[page*4096:], content)
	}
	if !bytes.Equal(file.Bytes(), want) {
		t.Errorf("the file holds %q, or not at the starts of pages", bytes.ReplaceAll(file.Bytes(), []byte{0}, nil))
	}
	var entries []string
	for _, initializer := range model.GetGraph().GetInitializer() {
		for _, entry := range initializer.GetExternalData() {
			entries = append(entries, entry.GetValue())
		}
	}
	const wantEntries = "new 4096 2 MatMul+1|8192;3;0|12288;1;0 new 0 1 MatMul+2|8192;3;0"
	if got := strings.Join(entries, " "); got != wantEntries || len(model.GetGraph().GetInitializer()) != 2 {
		t.Errorf("got %s, want %s and no duplicate", got, wantEntries)
	}
}

func TestArrangeNoticesAShortFile(t *testing.T) {
	if _, err := Arrange(twoWeights(), strings.NewReader("llPPPQ"), new(bytes.Buffer), "new"); err == nil {
		t.Error("no error")
	}
}

func TestDetachWorksOutAMissingLengthAndChecksBounds(t *testing.T) {
	for offset, want := range map[string]string{"1": "bcde", "3": "", "-1": ""} {
		constant := saved("c", "location=./data", "offset="+offset)
		constant.Dims, constant.DataType = []int64{2}, new(int32(10))
		model := &onnxpb.Model{Graph: &onnxpb.Graph{Node: []*onnxpb.Node{{Attribute: []*onnxpb.Attribute{{T: constant}}}}}}
		err := Detach(model, map[string][]byte{"data": []byte("abcdef")})
		if string(constant.GetRawData()) != want || (err != nil) != (want == "") {
			t.Errorf("offset %s: got %q, %v; want %q", offset, constant.GetRawData(), err, want)
		}
	}
}
