package modelfile

import (
	"math"
	"os"
	"slices"

	"google.golang.org/protobuf/proto"

	"neso/internal/pb/onnxpb"
)

// MaxSize is the most that protobuf allows a graph file.
const MaxSize = math.MaxInt32

// Read returns a whole model, without its external data.
func Read(path string) (*onnxpb.Model, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	model := &onnxpb.Model{}
	if proto.Unmarshal(content, model) != nil || model.GetGraph() == nil {
		return nil, ErrMalformed
	}
	return model, nil
}

// graphs lists the main graph, its subgraphs and the bodies of functions, each
// before those within it.
func graphs(model *onnxpb.Model) []*onnxpb.Graph {
	all := []*onnxpb.Graph{model.GetGraph()}
	for _, function := range model.GetFunctions() {
		defaults := &onnxpb.Node{Attribute: function.GetAttributeProto()}
		all = append(all, &onnxpb.Graph{Node: append(slices.Clip(function.GetNode()), defaults)})
	}
	for i := 0; i < len(all); i++ {
		for _, node := range all[i].GetNode() {
			for _, attribute := range node.GetAttribute() {
				if branch := attribute.GetG(); branch != nil {
					all = append(all, branch)
				}
				all = append(all, attribute.GetGraphs()...)
			}
		}
	}
	return all
}

// innerTensors lists every tensor but the main graph's initializers. Some are nil.
func innerTensors(model *onnxpb.Model) []*onnxpb.Tensor {
	var tensors []*onnxpb.Tensor
	for i, graph := range graphs(model) {
		if i > 0 {
			tensors = append(tensors, graph.GetInitializer()...)
		}
		for _, sparse := range graph.GetSparseInitializer() {
			tensors = append(tensors, sparse.GetValues(), sparse.GetIndices())
		}
		for _, node := range graph.GetNode() {
			for _, attribute := range node.GetAttribute() {
				sparse := attribute.GetSparseTensor()
				tensors = append(tensors, attribute.GetT(), sparse.GetValues(), sparse.GetIndices())
				tensors = append(tensors, attribute.GetTensors()...)
			}
		}
	}
	return tensors
}

// Operators counts the model's nodes by operator, in subgraphs and functions too.
func Operators(model *onnxpb.Model) map[string]int {
	counts := map[string]int{}
	for _, graph := range graphs(model) {
		for _, node := range graph.GetNode() {
			if operator := node.GetOpType(); operator != "" {
				counts[operator]++
			}
		}
	}
	return counts
}
