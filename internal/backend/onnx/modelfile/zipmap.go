package modelfile

import (
	"slices"

	"neso/internal/pb/onnxpb"
)

const floatElements = 1 // TensorProto.FLOAT

// RemoveZipMap rewrites a classifier whose probabilities end as a sequence of
// maps, which no tensor can carry, to give the [rows, classes] tensor that the
// maps are made from. Its columns are in the order of the model's classes.
func RemoveZipMap(model *onnxpb.Model) {
	graph := model.GetGraph()

	// Nodes are sorted, so one pass follows the maps through any Identity nodes.
	classesOf := map[string]int{}
	for _, node := range graph.GetNode() {
		if len(node.GetInput()) != 1 || len(node.GetOutput()) != 1 {
			continue
		}
		switch classes, zipped := classesOf[node.GetInput()[0]]; {
		case node.GetOpType() == "ZipMap":
			for _, labels := range node.GetAttribute() {
				classes += len(labels.GetInts()) + len(labels.GetStrings())
			}
			classesOf[node.GetOutput()[0]] = classes
			node.OpType, node.Domain, node.Attribute = new("Identity"), nil, nil
		case node.GetOpType() == "Identity" && zipped:
			classesOf[node.GetOutput()[0]] = classes
		}
	}
	for _, value := range slices.Concat(graph.GetOutput(), graph.GetValueInfo()) {
		if classes, zipped := classesOf[value.GetName()]; zipped {
			value.Type = &onnxpb.Type{TensorType: &onnxpb.TensorType{
				ElemType: new(int32(floatElements)),
				Shape:    &onnxpb.Shape{Dim: []*onnxpb.Shape_Dimension{{}, {DimValue: new(int64(classes))}}},
			}}
		}
	}

	// A graph of ai.onnx.ml operators alone may not import the set that has Identity.
	if !slices.ContainsFunc(model.GetOpsetImport(), func(set *onnxpb.OperatorSet) bool {
		return set.GetDomain() == "" || set.GetDomain() == "ai.onnx"
	}) {
		model.OpsetImport = append(model.OpsetImport, &onnxpb.OperatorSet{Domain: new(""), Version: new(int64(13))})
	}
}
