package modelfile

// The conditions on trusted operators. Operands are counted from 0.

// sizeOperands have values that set the size of the result. A few bytes of request
// could have all memory written to, and the kernel would end the process.
var sizeOperands = map[string][]int{
	"ConstantOfShape": {0}, "Expand": {1}, "OneHot": {1}, "Pad": {1, 3}, "Range": {0, 1, 2}, "Tile": {1}, "Upsample": {1},
	"Resize": {1, 2, 3}, // the scales are operand 1 in opset 10
}

// uncheckedOperands have values that a kernel uses as an offset, on trust.
var uncheckedOperands = map[string][]int{"ArrayFeatureExtractor": {1}, "Trilu": {1}}

// constantOperands are taken on trust even in what follows from a request's shapes: that a
// bias is as long as its weights, for one, or that no part of a Split is negative.
var constantOperands = map[string][]int{
	"BiasGelu": {1}, "Conv": {1, 2}, "ConvInteger": {1}, "ConvTranspose": {1, 2}, "DynamicQuantizeMatMul": {1, 4},
	"FastGelu": {1}, "MatMulIntegerToFloat": {1, 6}, "MatMulNBits": {1, 2, 3, 4, 5}, "QLinearConv": {3, 8}, "Split": {1},
	"MatMulInteger": {1}, // the runtime fuses it with a bias
}

// secondFactor is the operand by which a product multiplies operand 0. If both are
// vectors, the kernel does not compare their lengths.
var secondFactor = map[string]int{
	"DynamicQuantizeMatMul": 1, "FusedMatMul": 1, "MatMul": 1, "MatMulInteger": 1, "MatMulIntegerToFloat": 1, "QLinearMatMul": 3,
}

// mayEmpty can turn a request's elements into an empty tensor.
var mayEmpty = []string{"AveragePool", "Compress", "LpPool", "MaxPool", "NonZero", "Pad", "Resize", "Slice", "Split", "TopK"}

// crashOnRank end the process if an operand has a number of dimensions that they do not expect.
var crashOnRank = []string{
	"AveragePool", "Concat", "Conv", "ConvInteger", "ConvTranspose", "Einsum", "GatherND", "GRU", "LpPool", "MaxPool",
	"Normalizer", "QLinearConv", "Resize", "RNN", "SkipLayerNormalization", "SkipSimplifiedLayerNormalization",
	"SVMRegressor", "Upsample",
}

// keepRank have a first result with at least as many dimensions as operand 0.
var keepRank = []string{
	"Cast", "Clip", "Concat", "DequantizeLinear", "Dropout", "DynamicQuantizeLinear", "Erf", "Exp", "Expand", "Gelu",
	"Identity", "LayerNormalization", "LpNormalization", "Neg", "QuantizeLinear", "Relu", "Sigmoid", "Slice", "Softmax",
	"Split", "Sqrt", "Tanh", "Tile", "Transpose", "Unsqueeze",
}

// broadcast have a result with as many dimensions as any operand.
var broadcast = []string{"Add", "Div", "Max", "Min", "Mul", "Pow", "Sub", "Sum", "Where"}

// leastAttribute is the lowest sound value of attributes that the runtime computes with
// unchecked, some while the model loads. No real model has one above largestAttribute.
var leastAttribute = map[string]int64{
	"block_size": 1, "blocksize": 1, "dilations": 1, "group": 1, "hidden_size": 1, "kernel_shape": 1, "num_groups": 1,
	"num_outputs": 1, "strides": 1,
	"nodes_featureids": 0, "pads": 0,
}

const largestAttribute = 1 << 20

// alwaysFloat have a first result that is of a floating-point type whatever they are given.
var alwaysFloat = []string{
	"AveragePool", "BatchNormalization", "BiasGelu", "Conv", "ConvTranspose", "Cos", "DequantizeLinear", "Elu", "Exp",
	"FastGelu", "Gelu", "GlobalAveragePool", "GroupNormalization", "GRU", "HardSigmoid", "HardSwish",
	"InstanceNormalization", "LayerNormalization", "LeakyRelu", "LinearRegressor", "Log", "LogSoftmax", "LpNormalization",
	"MatMulNBits", "Normalizer", "Reciprocal", "RMSNormalization", "RNN", "Scaler", "Sigmoid",
	"SimplifiedLayerNormalization", "Sin", "SkipLayerNormalization", "SkipSimplifiedLayerNormalization", "Softmax",
	"Softplus", "Sqrt", "Tanh", "TreeEnsembleRegressor",
}

// typeSources lists operands whose type is that of the operator's first result.
func typeSources(operator string) []int {
	switch operator {
	case "Add", "Concat", "Div", "Einsum", "Gemm", "MatMul", "Max", "Mean", "Min", "Mod", "Mul", "Sub", "Sum":
		return []int{0, 1}
	case "Abs", "Ceil", "Clip", "Compress", "CumSum", "Dropout", "Erf", "Expand", "Flatten", "Floor", "Gather",
		"GatherElements", "GatherND", "Identity", "MaxPool", "Neg", "Pad", "Pow", "PRelu", "Range", "ReduceL1", "ReduceL2",
		"ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum", "ReduceSumSquare", "Relu", "Reshape", "Resize",
		"Round", "ScatterElements", "ScatterND", "Sign", "Slice", "Split", "Squeeze", "Tile", "TopK", "Transpose", "Trilu",
		"Unsqueeze":
		return []int{0}
	case "CastLike":
		return []int{1}
	case "Where":
		return []int{1, 2}
	default:
		return nil
	}
}
