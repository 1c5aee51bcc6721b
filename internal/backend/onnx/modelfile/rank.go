package modelfile

import (
	"slices"
	"strings"

	"neso/internal/pb/onnxpb"
)

// yieldsMatrix reports whether a node's first result is sure to have two dimensions or more.
func yieldsMatrix(node *onnxpb.Node, operands []facts) bool {
	isMatrix := func(operand facts) bool { return operand.matrix }
	permutes := func(attribute *onnxpb.Attribute) bool {
		return attribute.GetName() == "perm" && len(attribute.GetInts()) >= 2
	}
	switch operator := node.GetOpType(); {
	case operator == "Conv", operator == "Flatten", operator == "Gemm",
		operator == "Transpose" && slices.ContainsFunc(node.GetAttribute(), permutes):
		return true
	case operator == "MatMul":
		return len(operands) == 2 && operands[0].matrix && operands[1].matrix
	case slices.Contains(broadcast, operator):
		return slices.ContainsFunc(operands, isMatrix)
	default:
		return slices.Contains(keepRank, operator) && len(operands) > 0 && operands[0].matrix
	}
}

// variesRank reports whether a request can choose how many dimensions a node's result has.
func variesRank(node *onnxpb.Node, operands []facts) bool {
	operator := node.GetOpType()
	if len(operands) > 1 && node.GetInput()[1] != "" {
		takesAxes := operator == "Reshape" || operator == "Squeeze" || operator == "Unsqueeze" || strings.HasPrefix(operator, "Reduce")
		return takesAxes && !operands[1].settled
	}
	// With no axes, Squeeze drops every dimension that happens to be 1.
	namesAxes := func(attribute *onnxpb.Attribute) bool { return len(attribute.GetInts()) > 0 }
	return operator == "Squeeze" && !slices.ContainsFunc(node.GetAttribute(), namesAxes)
}
