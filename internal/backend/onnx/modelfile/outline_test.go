package modelfile

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"neso/internal/pb/onnxpb"
)

func external(location string) *onnxpb.Tensor {
	return &onnxpb.Tensor{ExternalData: []*onnxpb.Tensor_Entry{{Key: new("offset"), Value: new("16")}, {Key: new("length"), Value: new("8")}, {Key: new("location"), Value: &location}}, DataLocation: new(int32(1))}
}

func sample(weights int) *onnxpb.Model {
	branch := &onnxpb.Graph{Node: []*onnxpb.Node{{OpType: new("Div")}}, Initializer: []*onnxpb.Tensor{external("branch.bin")}}
	model := &onnxpb.Model{IrVersion: new(int64(10)), Graph: &onnxpb.Graph{
		Node:        []*onnxpb.Node{{OpType: new("If"), Attribute: []*onnxpb.Attribute{{G: branch}}}},
		Initializer: []*onnxpb.Tensor{{Name: new("w"), Dims: []int64{2}}, external("a.bin"), external("a.bin")},
		Output:      []*onnxpb.Value{{Name: new("y")}},
	}}
	if weights > 0 {
		model.Graph.Initializer[0].RawData = make([]byte, weights)
	}
	return model
}

func encode(t testing.TB, model *onnxpb.Model) []byte {
	content, err := proto.Marshal(model)
	if err != nil {
		t.Fatal(err)
	}
	return content
}

func outlineOf(t *testing.T, content []byte) (*onnxpb.Model, error) {
	path := filepath.Join(t.TempDir(), "model.onnx")
	if err := os.WriteFile(path, content, 0o644); err != nil {
		t.Fatal(err)
	}
	return ReadOutline(path)
}

func TestOutlineIsTheModelWithoutWeights(t *testing.T) {
	for weights, kept := range map[int]int{maxKept: maxKept, maxKept + 1: 0, 1 << 20: 0} {
		outline, err := outlineOf(t, encode(t, sample(weights)))
		want := sample(kept)
		if kept == 0 {
			want.Graph.Initializer[0].OmittedBytes = new(int64(weights))
		}
		if err != nil || !proto.Equal(outline, want) {
			t.Errorf("with %d bytes of weights: got %v, %v", weights, outline, err)
		}
	}
}

func TestSubgraphsAreSearched(t *testing.T) {
	if got := ExternalFiles(sample(0)); !maps.Equal(got, map[string]int64{"a.bin": 24, "branch.bin": 24}) {
		t.Errorf("external files: %v", got)
	}
	if got := Operators(sample(0)); !maps.Equal(got, map[string]int{"If": 1, "Div": 1}) {
		t.Errorf("operators: %v", got)
	}
}

func TestEveryTruncationIsMalformed(t *testing.T) {
	content := encode(t, sample(64))
	for size := range content {
		if _, err := outlineOf(t, content[:size]); !errors.Is(err, ErrMalformed) {
			t.Fatalf("%d of %d bytes: got %v", size, len(content), err)
		}
	}
}

func TestAHugeHoleIsMalformedAtOnce(t *testing.T) {
	const size, docStringField = 1 << 40, 6
	for name, head := range map[string][]byte{
		"after the model": encode(t, sample(64)),
		"as a text":       protowire.AppendVarint(protowire.AppendTag(nil, docStringField, protowire.BytesType), size/2),
	} {
		path := filepath.Join(t.TempDir(), "model.onnx")
		if err := errors.Join(os.WriteFile(path, head, 0o644), os.Truncate(path, size)); err != nil {
			t.Fatal(err)
		}
		if _, err := ReadOutline(path); !errors.Is(err, ErrMalformed) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func FuzzOutline(f *testing.F) {
	f.Add(encode(f, sample(64)))
	f.Add([]byte("<html>not found</html>"))
	f.Fuzz(func(t *testing.T, content []byte) {
		outline, err := outlineOf(t, content)
		if err != nil {
			return
		}
		Hazard(outline) // no file may make it panic
		whole := &onnxpb.Model{}
		if proto.Unmarshal(content, whole) == nil && !maps.Equal(ExternalFiles(outline), ExternalFiles(whole)) {
			t.Errorf("the outline names %v, and the whole model %v", ExternalFiles(outline), ExternalFiles(whole))
		}
	})
}
