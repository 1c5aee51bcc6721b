package modelfile

import (
	"cmp"
	"slices"

	"neso/internal/pb/onnxpb"
)

// facts are what is certain of a value. The zero value assumes the worst.
type facts struct {
	float bool
	// divisor says that it is a constant with neither 0 nor -1 among its elements.
	divisor bool
	// matrix says that it has two dimensions or more.
	matrix bool
	// constant says that a request has no say in it at all.
	constant bool
	// settled says that a request can choose it only through its shapes, or within them.
	settled bool
	// fixedSize says that a request sets at most its first dimension.
	fixedSize bool
	// emptiedBy is an operator upstream that may leave no elements.
	emptiedBy string
	// rankedBy is an operator upstream at which a request may choose the number of dimensions.
	rankedBy string
}

// unforeseen are the facts of a value from a source that is not followed.
func unforeseen(source string) facts { return facts{emptiedBy: source, rankedBy: source} }

// inputFacts are those of a graph's input. What comes from caller, if there is one, may have any shape.
func inputFacts(input *onnxpb.Value, caller string) facts {
	declared := input.GetType().GetTensorType()
	known := unforeseen(caller)
	known.float, known.matrix = isFloat(int64(declared.GetElemType())), len(declared.GetShape().GetDim()) >= 2
	known.fixedSize = caller == "" && hasFixedSize(declared.GetShape())
	if caller == "" && declared.GetShape() == nil {
		// The config chooses, and neither a snapshot nor a shared trial has seen every config.
		known.rankedBy = "an input with no declared shape"
	}
	return known
}

// follow derives the facts of a standard operator's result from those of its operands.
func follow(node *onnxpb.Node, operands []facts) facts {
	operator := node.GetOpType()
	rankedBy := ""
	for _, operand := range operands {
		rankedBy = cmp.Or(rankedBy, operand.rankedBy)
	}
	switch operator {
	case "Constant":
		return constantNodeFacts(node)
	case "Shape", "Size", "ArgMax", "ArgMin":
		return facts{settled: true, fixedSize: keepsFixedSize(operator, operands), rankedBy: rankedBy}
	}
	result := facts{constant: true, settled: true, float: slices.Contains(alwaysFloat, operator)}
	result.matrix, result.fixedSize, result.rankedBy = yieldsMatrix(node, operands), keepsFixedSize(operator, operands), rankedBy
	for i, operand := range operands {
		result.constant = result.constant && operand.constant
		result.settled = result.settled && operand.settled
		result.emptiedBy = cmp.Or(result.emptiedBy, operand.emptiedBy)
		result.float = result.float || operand.float && slices.Contains(typeSources(operator), i)
	}
	if !result.settled && slices.Contains(mayEmpty, operator) {
		result.emptiedBy = operator
	}
	if !result.constant && variesRank(node, operands) {
		result.rankedBy = operator
	}
	if len(operands) == 0 {
		return result
	}
	switch operator {
	case "Identity", "Reshape", "Squeeze", "Unsqueeze":
		result.divisor = operands[0].divisor
	case "Cast":
		to := intAttribute(node, "to")
		result.float, result.divisor = isFloat(to), operands[0].divisor && to == int64Elements
	case "ConstantOfShape":
		result.float = len(node.GetAttribute()) == 0 || constantNodeFacts(node).float
	}
	return result
}
