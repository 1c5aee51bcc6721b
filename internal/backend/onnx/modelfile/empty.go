package modelfile

import (
	"cmp"
	"slices"

	"neso/internal/pb/onnxpb"
)

// crashOnEmpty are the operators whose CPU kernels are known to end the process
// when given some empty tensor. Snapshots record what follows from this file, so
// a change here needs a new layout version.
var crashOnEmpty = []string{
	"Attention", "Col2Im", "ConvTranspose", "DFT", "DynamicQuantizeLSTM", "Einsum", "GatherND", "GridSample",
	"GroupQueryAttention", "GRU", "InstanceNormalization", "LpNormalization", "LRN", "LSTM", "MultiHeadAttention",
	"OneHot", "QAttention", "RNN", "SkipLayerNormalization", "SkipSimplifiedLayerNormalization", "STFT", "TopK", "Unique",
}

// crashOnEmptyInput do so only if both the batch and another dimension are 0, which no
// one operator upstream brings about.
var crashOnEmptyInput = []string{"AveragePool", "MaxPool"}

// absorbing are the operands that may be empty without making the result so.
// They are how a decoder reads its cache, which starts empty.
var absorbing = map[string][]int{
	"Shape": {0}, "Size": {0}, "Concat": {0},
	"Attention": {4, 5}, "GroupQueryAttention": {3, 4}, "MultiHeadAttention": {6, 7}, "QAttention": {8},
}

// NeedElements maps each input that must not be empty to an operator, downstream
// of it, that could crash if it were.
func NeedElements(model *onnxpb.Model) map[string]string {
	// A call counts as the operators in its function. Callees may come in any order.
	fragile := map[string]string{}
	for _, operator := range slices.Concat(crashOnEmpty, crashOnEmptyInput) {
		fragile[operator] = operator
	}
	for _, function := range model.GetFunctions() {
		for _, graph := range graphs(&onnxpb.Model{Graph: &onnxpb.Graph{Node: function.GetNode()}}) {
			for _, kernel := range fragileFusions(graph.GetNode()) {
				fragile[function.GetName()] = max(fragile[function.GetName()], kernel)
			}
		}
	}
	for known := 0; known != len(fragile); {
		known = len(fragile)
		for _, function := range model.GetFunctions() {
			for operator := range Operators(&onnxpb.Model{Graph: &onnxpb.Graph{Node: function.GetNode()}}) {
				if cause := fragile[operator]; cause != "" && fragile[function.GetName()] == "" {
					fragile[function.GetName()] = cause
				}
			}
		}
	}

	values, inputs := map[string]string{}, map[string]string{}
	traceBack(model.GetGraph(), fragile, values)
	for _, input := range model.GetGraph().GetInput() {
		if cause := values[input.GetName()]; cause != "" {
			inputs[input.GetName()] = cause
		}
	}
	return inputs
}

// traceBack adds to values those that feed a fragile operator, or a value already there.
func traceBack(graph *onnxpb.Graph, fragile, values map[string]string) {
	fusions := fragileFusions(graph.GetNode())
	for _, node := range slices.Backward(graph.GetNode()) {
		operator := node.GetOpType()
		cause := cmp.Or(fragile[operator], fusions[node])
		for _, output := range node.GetOutput() {
			cause = cmp.Or(cause, values[output])
		}
		for _, attribute := range node.GetAttribute() {
			body := attribute.GetG()
			for _, output := range body.GetOutput() {
				values[output.GetName()] = cmp.Or(values[output.GetName()], cause)
			}
			traceBack(body, fragile, values)
			for _, input := range body.GetInput() {
				cause = cmp.Or(cause, values[input.GetName()])
			}
		}
		if cause == "" {
			continue
		}
		for i, input := range node.GetInput() {
			loneOperand := operator == "Concat" && len(node.GetInput()) == 1
			if input != "" && (loneOperand || !slices.Contains(absorbing[operator], i)) {
				values[input] = cause
			}
		}
	}
}
