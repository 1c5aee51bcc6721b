package modelfile

import (
	"maps"
	"strings"
	"testing"

	"neso/internal/pb/onnxpb"
)

// nodes parses lines of the form "output Operator input...", divided by semicolons.
func nodes(text string) (parsed []*onnxpb.Node) {
	for line := range strings.SplitSeq(text, ";") {
		words := strings.Fields(line)
		parsed = append(parsed, &onnxpb.Node{Output: words[:1], OpType: &words[1], Input: words[2:]})
	}
	return parsed
}

func values(names ...string) (list []*onnxpb.Value) {
	for _, name := range names {
		list = append(list, &onnxpb.Value{Name: &name})
	}
	return list
}

func TestOnlyInputsThatReachAFragileOperatorNeedElements(t *testing.T) {
	functions := []*onnxpb.Function{{Name: new("Outer"), Node: nodes("o Inner i")}, {Name: new("Inner"), Node: nodes("o GRU i")}}
	for _, c := range []struct {
		name, graph string
		body        *onnxpb.Graph // of the first node
		want        map[string]string
	}{
		{"no such operator", "y Add a b", nil, nil},
		{"downstream of one input", "h Relu a; y LSTM h w; z Neg b", nil, map[string]string{"a": "LSTM"}},
		{"a cache that is extended", "t Transpose a; n Shape a; k Concat t b; y Einsum k n", nil, map[string]string{"b": "Einsum"}},
		{"a cache operand", "y GroupQueryAttention b b b a a", nil, map[string]string{"b": "GroupQueryAttention"}},
		{"nothing to extend it with", "k Concat a; y TopK k", nil, map[string]string{"a": "TopK"}},
		{"through functions", "y Outer b", nil, map[string]string{"b": "GRU"}},
		{"in a branch", "y If a", &onnxpb.Graph{Node: nodes("o RNN b")}, map[string]string{"b": "RNN"}},
		{"after a branch", "h If c; y RNN h", &onnxpb.Graph{Node: nodes("o Neg b"), Output: values("o")}, map[string]string{"b": "RNN"}},
		{"carried into a loop", "y Loop a", &onnxpb.Graph{Input: values("i"), Node: nodes("o LRN i")}, map[string]string{"a": "LRN"}},
	} {
		graph := &onnxpb.Graph{Input: values("a", "b"), Node: nodes(c.graph)}
		graph.Node[0].Attribute = []*onnxpb.Attribute{{G: c.body}}
		if got := NeedElements(&onnxpb.Model{Graph: graph, Functions: functions}); !maps.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", c.name, got, c.want)
		}
	}
}
