package modelfile

import (
	"slices"
	"strings"

	"neso/internal/pb/onnxpb"
)

// needsFixedSize reports whether a node crashes on an image that is smaller than it expects.
func needsFixedSize(node *onnxpb.Node) bool {
	switch node.GetOpType() {
	case "ConvTranspose":
		return slices.ContainsFunc(node.GetAttribute(), func(a *onnxpb.Attribute) bool { return a.GetName() == "output_shape" })
	case "AveragePool", "MaxPool":
		return windowMayNotFit(node)
	default:
		return false
	}
}

// windowMayNotFit reports whether pooling one pixel leaves none. The kernel that the
// runtime chooses for two dimensions then divides by zero.
func windowMayNotFit(pool *onnxpb.Node) bool {
	lists, autoPad := map[string][]int64{}, ""
	for _, attribute := range pool.GetAttribute() {
		if isReference(attribute) {
			return true
		}
		if lists[attribute.GetName()] = attribute.GetInts(); attribute.GetName() == "auto_pad" {
			autoPad = string(attribute.GetS())
		}
	}
	kernel, dilations, pads := lists["kernel_shape"], lists["dilations"], lists["pads"]
	if len(kernel) != 2 || strings.HasPrefix(autoPad, "SAME") {
		return false
	}
	for axis, size := range kernel {
		overhang := size - 1
		if len(dilations) == 2 {
			overhang *= dilations[axis]
		}
		if len(pads) == 4 && autoPad != "VALID" {
			overhang -= pads[axis] + pads[axis+2]
		}
		if overhang > 0 {
			return true
		}
	}
	return false
}

// hasFixedSize reports whether an input declares every dimension but the first.
func hasFixedSize(shape *onnxpb.Shape) bool {
	dims := shape.GetDim()
	return shape != nil && !slices.ContainsFunc(dims[min(1, len(dims)):], func(d *onnxpb.Shape_Dimension) bool { return d.GetDimValue() <= 0 })
}

// keepsFixedSize reports whether that holds for a node's result.
func keepsFixedSize(operator string, operands []facts) bool {
	for i, operand := range operands {
		choosesSize := operator == "NonZero" || i > 0 && slices.Contains(mayEmpty, operator)
		if !operand.constant && (!operand.fixedSize || choosesSize && !operand.settled) {
			return false
		}
	}
	return true
}
