package modelfile

import (
	"slices"
	"strings"

	"neso/internal/pb/onnxpb"
)

// Kernels that crash on an empty tensor, and that the runtime makes out of harmless nodes.
const (
	// batchProduct is fragile only if it moves an operand's batch dimension.
	batchProduct = "FusedMatMul"
	// sumAndNorm is made only of terms that are declared to have one shape, and is fragile
	// only if they do not. That takes an input: an operator's empty result is foreseen.
	sumAndNorm = "SkipLayerNormalization"
)

// fragileFusions finds the nodes whose operands such a kernel may get.
func fragileFusions(nodes []*onnxpb.Node) map[*onnxpb.Node]string {
	found := map[*onnxpb.Node]string{}
	multiplied, normalized := map[string]bool{}, map[string]bool{}
	for _, node := range slices.Backward(nodes) {
		operator := node.GetOpType()
		feeds := func(uses map[string]bool) bool { return len(node.GetOutput()) > 0 && uses[node.GetOutput()[0]] }
		switch {
		case operator == "Add" && feeds(normalized):
			found[node] = sumAndNorm
		case (operator == batchProduct || operator == "Transpose" && feeds(multiplied)) && slices.ContainsFunc(node.GetAttribute(), movesBatch):
			found[node] = batchProduct
		}
		// The runtime removes these, or looks through them.
		transparent := slices.Contains([]string{"Cast", "Dropout", "Identity"}, operator)
		multiplies := operator == "MatMul" || operator == batchProduct || (transparent || operator == "Mul" || operator == "Div") && feeds(multiplied)
		// A normalisation that is written out begins with a mean.
		normalizes := operator == "LayerNormalization" || operator == "ReduceMean" || transparent && feeds(normalized)
		for i, input := range node.GetInput() {
			multiplied[input] = multiplied[input] || multiplies
			normalized[input] = normalized[input] || normalizes && i == 0
		}
	}
	return found
}

func movesBatch(attribute *onnxpb.Attribute) bool {
	if name := attribute.GetName(); name != "perm" {
		return strings.HasPrefix(name, "transBatch") && (attribute.GetI() != 0 || isReference(attribute))
	}
	return len(attribute.GetInts()) > 2 && attribute.GetInts()[0] == 1 || isReference(attribute)
}
