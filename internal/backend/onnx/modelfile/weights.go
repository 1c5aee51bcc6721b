package modelfile

import (
	"slices"

	"neso/internal/pb/onnxpb"
)

// A Weight is an initializer of the main graph whose elements are in an external file.
type Weight struct {
	Name           string
	ElementType    int32
	Shape          []int64
	Offset, Length int64
}

// Weights lists those of a model from Arrange, which has one such file. It leaves out any
// that is an output, as a response may outlive the model.
func Weights(model *onnxpb.Model) (weights []Weight) {
	graph := model.GetGraph()
	for _, t := range graph.GetInitializer() {
		isOutput := slices.ContainsFunc(graph.GetOutput(), func(v *onnxpb.Value) bool { return v.GetName() == t.GetName() })
		if isExternal(t) && !isOutput {
			_, at := locate(t)
			weights = append(weights, Weight{t.GetName(), t.GetDataType(), t.GetDims(), at.offset, at.length})
		}
	}
	return weights
}
