package modelfile

// What Hazard knows of operators. Operands are counted from 0.

var knownDomains = []string{"", "ai.onnx", "ai.onnx.ml", "com.microsoft"}

// sizeOperands have values that set the size of the result. A few bytes of request
// could have all memory written to, and the kernel would end the process.
var sizeOperands = map[string][]int{
	"AffineGrid": {1}, "BlackmanWindow": {0}, "CenterCropPad": {1}, "ConstantOfShape": {0}, "Expand": {1},
	"HammingWindow": {0}, "HannWindow": {0}, "OneHot": {1}, "Pad": {1}, "Range": {0, 1, 2}, "Resize": {2, 3},
	"Tile": {1}, "Upsample": {1},
}

// uncheckedOperands have values that a kernel uses as an offset or a divisor, on trust.
var uncheckedOperands = map[string][]int{
	"ArrayFeatureExtractor": {1}, "Col2Im": {1, 2}, "DFT": {1, 2}, "GroupQueryAttention": {5, 6, 9}, "MaxRoiPool": {1},
	"MaxUnpool": {1, 2}, "MelWeightMatrix": {0, 1, 2, 3, 4}, "RoiAlign": {2}, "RotaryEmbedding": {1, 3},
	"SplitToSequence": {1}, "STFT": {1, 3}, "Trilu": {1},
}

// mayEmpty can turn a request's elements into an empty tensor.
var mayEmpty = []string{"Compress", "NonMaxSuppression", "NonZero", "Slice", "StringSplit", "TopK"}

// leastAttribute is the lowest sound value of attributes that the runtime computes with
// unchecked, some while the model loads. No real model has one above largestAttribute.
var leastAttribute = map[string]int64{
	"block_size": 1, "blocksize": 1, "dilations": 1, "group": 1, "hidden_size": 1, "kernel_shape": 1, "kv_num_heads": 1,
	"num_groups": 1, "num_heads": 1, "num_outputs": 1, "q_num_heads": 1, "strides": 1,
	"batch_dims": 0, "max_skip_count": 0, "nodes_featureids": 0, "pads": 0, "sampling_ratio": 0,
}

const largestAttribute = 1 << 20

// alwaysFloat have a first result that is of a floating-point type whatever they are given.
var alwaysFloat = []string{
	"Attention", "AveragePool", "BatchNormalization", "BiasGelu", "Conv", "ConvTranspose", "Cos", "DequantizeLinear",
	"Elu", "EmbedLayerNormalization", "Exp", "FastGelu", "Gelu", "GlobalAveragePool", "GroupNormalization",
	"GroupQueryAttention", "GRU", "HardSigmoid", "HardSwish", "InstanceNormalization", "LayerNormalization", "LeakyRelu",
	"LinearRegressor", "Log", "LogSoftmax", "LpNormalization", "LSTM", "MatMulNBits", "MultiHeadAttention", "Normalizer",
	"Reciprocal", "RMSNormalization", "RNN", "Scaler", "Sigmoid", "SimplifiedLayerNormalization", "Sin",
	"SkipLayerNormalization", "SkipSimplifiedLayerNormalization", "Softmax", "Softplus", "Sqrt", "Tanh",
	"TreeEnsembleRegressor",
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
