package modelfile

import (
	"maps"
	"strings"
	"testing"

	"neso/internal/pb/onnxpb"
)

func TestInputsThatReachAFragileFusionNeedElements(t *testing.T) {
	both := map[string]string{"a": sumAndNorm, "b": sumAndNorm}
	for _, c := range []struct {
		graph     string
		attribute *onnxpb.Attribute // of the first node
		want      map[string]string
	}{
		{"s Add a b; y LayerNormalization s w", nil, both},
		{"s Add a b; c Cast s; y ReduceMean c", nil, both},
		{"y Residual a b", nil, both},
		{"y LayerNormalization a w", nil, nil},
		{"t Transpose a; m Mul t w; y MatMul m b", list("perm", 1, 0, 2), map[string]string{"a": batchProduct}},
		{"t Transpose a; y MatMul t b", list("perm", 0, 2, 1), nil},
		{"t Transpose a; k Concat t b; y MatMul k w", list("perm", 1, 0, 2), nil},
		{"y FusedMatMul a w", number("transBatchA", 1), map[string]string{"a": batchProduct}},
		{"y FusedMatMul a w", number("transBatchA", 0), nil},
	} {
		model := &onnxpb.Model{
			Graph:     &onnxpb.Graph{Input: values("a", "b"), Node: nodes(c.graph)},
			Functions: []*onnxpb.Function{{Name: new("Residual"), Node: nodes("s Add i j; o LayerNormalization s")}},
		}
		if c.attribute != nil {
			model.Graph.Node[0].Attribute = []*onnxpb.Attribute{c.attribute}
		}
		if got := NeedElements(model); !maps.Equal(got, c.want) {
			t.Errorf("%s, with %v: got %v, want %v", c.graph, c.attribute, got, c.want)
		}
	}
}

func TestASliceMayEmptyTheBatchOfAProduct(t *testing.T) {
	graph := &onnxpb.Graph{
		Input: []*onnxpb.Value{shaped("a", -1, -1, -1), typed("n", int64Elements)},
		Node:  nodes("s Slice a n n; t Transpose s; y MatMul t a"),
	}
	graph.Node[1].Attribute = []*onnxpb.Attribute{list("perm", 1, 0, 2)}
	if got := Hazard(&onnxpb.Model{Graph: graph}); !strings.Contains(got, "MatMul may crash on an empty result of Slice") {
		t.Errorf("got %q", got)
	}
}
