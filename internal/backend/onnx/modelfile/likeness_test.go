package modelfile_test

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"google.golang.org/protobuf/proto"

	"neso/internal/backend/onnx/modelfile"
	"neso/internal/pb/onnxpb"
)

func TestOnlyTheValuesOfWeightsLeaveALikenessAlone(t *testing.T) {
	const fp32, int64s = 1, 7
	likeness := func(operator string, elementType int32, size int, fill byte) string {
		content, _ := proto.Marshal(&onnxpb.Model{Graph: &onnxpb.Graph{
			Node:        []*onnxpb.Node{{OpType: &operator}},
			Initializer: []*onnxpb.Tensor{{DataType: &elementType, RawData: bytes.Repeat([]byte{fill}, size)}},
		}})
		path := filepath.Join(t.TempDir(), "model.onnx")
		if err := os.WriteFile(path, content, 0o600); err != nil {
			t.Fatal(err)
		}
		outline, err := modelfile.ReadOutline(path)
		if err != nil {
			t.Fatal(err)
		}
		return modelfile.Likeness(outline)
	}
	base := likeness("Add", fp32, 400, 0)
	if base == "" || likeness("Add", fp32, 400, 1) != base {
		t.Error("other weights made another likeness")
	}
	if likeness("Mul", fp32, 400, 0) == base || likeness("Add", fp32, 404, 0) == base {
		t.Error("another operator or size made the same likeness")
	}
	if likeness("Add", int64s, 8, 0) == likeness("Add", int64s, 8, 1) || likeness("Add", int64s, 400, 0) != "" {
		t.Error("integers were taken for weights")
	}
}
