package modelfile

import (
	"slices"

	"neso/internal/pb/onnxpb"
)

// walk visits every node and tensor, in subgraphs and functions too.
func walk(model *onnxpb.Model, visitNode func(*onnxpb.Node), visitTensor func(*onnxpb.Tensor)) {
	var walkGraph func(*onnxpb.Graph)
	walkGraph = func(graph *onnxpb.Graph) {
		for _, initializer := range graph.GetInitializer() {
			visitTensor(initializer)
		}
		for _, node := range graph.GetNode() {
			visitNode(node)
			for _, attribute := range node.GetAttribute() {
				visitTensor(attribute.GetT())
				walkGraph(attribute.GetG())
				for _, branch := range attribute.GetGraphs() {
					walkGraph(branch)
				}
			}
		}
	}
	walkGraph(model.GetGraph())
	for _, function := range model.GetFunctions() {
		walkGraph(&onnxpb.Graph{Node: function.GetNode()})
	}
}

// Uses reports whether the model has a node of one of the operators.
func Uses(model *onnxpb.Model, operators ...string) bool {
	found := false
	walk(model, func(node *onnxpb.Node) {
		found = found || slices.Contains(operators, node.GetOpType())
	}, func(*onnxpb.Tensor) {})
	return found
}

// ExternalFiles lists the files that hold the model's external data, as the model
// names them: relative to its own folder.
func ExternalFiles(model *onnxpb.Model) []string {
	var files []string
	walk(model, func(*onnxpb.Node) {}, func(t *onnxpb.Tensor) {
		for _, entry := range t.GetExternalData() {
			if entry.GetKey() == "location" {
				files = append(files, entry.GetValue())
			}
		}
	})
	slices.Sort(files)
	return slices.Compact(files)
}
