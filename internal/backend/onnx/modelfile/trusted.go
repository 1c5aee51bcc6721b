package modelfile

import (
	"slices"
	"strings"

	"neso/internal/pb/onnxpb"
)

// trusted lists, by domain, the operators that may run in the server if they meet the
// conditions in operators.go. Before adding one, run its kernel between guard pages with
// extreme integers, and with empty, mismatched and wrongly ranked tensors, in every operand.
//
// These fail that test: LSTM and SVMClassifier do not check the width of their input,
// FeatureVectorizer its rows, and the attention operators their masks.
var trusted = map[string][]string{
	"": strings.Fields(`
		Abs Acos Acosh Add And Asin Asinh Atan Atanh BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast CastLike Ceil Celu
		Clip Cos Cosh Div Dropout Elu Equal Erf Exp Floor Gelu Greater GreaterOrEqual HardSigmoid HardSwish Identity
		IsInf IsNaN LeakyRelu Less LessOrEqual Log Max Mean Min Mish Mod Mul Neg Not Or Pow PRelu Reciprocal Relu Round
		Selu Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub Sum Tan Tanh ThresholdedRelu Where Xor

		Einsum Gemm MatMul Trilu GRU RNN
		AveragePool Conv ConvTranspose GlobalAveragePool GlobalMaxPool LpPool MaxPool Resize Upsample

		BatchNormalization GroupNormalization Hardmax InstanceNormalization LayerNormalization LogSoftmax
		LpNormalization LRN RMSNormalization SimplifiedLayerNormalization Softmax

		ArgMax ArgMin CumSum ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd
		ReduceSum ReduceSumSquare TopK

		Concat Constant ConstantOfShape DepthToSpace Expand Flatten Pad Range Reshape Shape Size SpaceToDepth Split
		Squeeze Tile Transpose Unsqueeze

		Compress Gather GatherElements GatherND NonZero OneHot ScatterElements ScatterND Slice
		ConvInteger DequantizeLinear DynamicQuantizeLinear MatMulInteger QLinearConv QLinearMatMul QuantizeLinear
		If Loop Optional OptionalGetElement OptionalHasElement`),
	"ai.onnx.ml": strings.Fields(`
		ArrayFeatureExtractor Binarizer Imputer LabelEncoder LinearClassifier LinearRegressor Normalizer OneHotEncoder
		Scaler SVMRegressor TreeEnsembleClassifier TreeEnsembleRegressor ZipMap`),
	"com.microsoft": strings.Fields(`
		BiasGelu DynamicQuantizeMatMul FastGelu FusedMatMul Gelu MatMulIntegerToFloat MatMulNBits QLinearAdd QLinearMul
		QuickGelu SkipLayerNormalization SkipSimplifiedLayerNormalization`),
}

func isTrusted(node *onnxpb.Node) bool {
	domain := node.GetDomain()
	if domain == "ai.onnx" {
		domain = ""
	}
	return slices.Contains(trusted[domain], node.GetOpType())
}

// mayBeBuiltIn reports whether the runtime has kernels in a domain. It prefers them to a
// model's function of the same name.
func mayBeBuiltIn(domain string) bool {
	return domain == "" || slices.ContainsFunc([]string{"ai.onnx", "com.microsoft", "com.ms.", "org.pytorch"}, func(prefix string) bool {
		return strings.HasPrefix(domain, prefix)
	})
}
