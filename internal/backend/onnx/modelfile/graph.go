package modelfile

import (
	"slices"
	"strconv"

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

// ExternalFiles maps each file that holds the model's external data to the size
// that it must at least have. The names are relative to the model's folder.
func ExternalFiles(model *onnxpb.Model) map[string]int64 {
	files := map[string]int64{}
	walk(model, func(*onnxpb.Node) {}, func(t *onnxpb.Tensor) {
		var location string
		var end int64
		for _, entry := range t.GetExternalData() {
			switch entry.GetKey() {
			case "location":
				location = entry.GetValue()
			case "offset", "length":
				number, _ := strconv.ParseInt(entry.GetValue(), 10, 63) // the runtime refuses what is not one
				end += number
			}
		}
		if location != "" {
			files[location] = max(files[location], end)
		}
	})
	return files
}
