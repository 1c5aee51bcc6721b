package modelfile

import (
	"encoding/binary"
	"slices"

	"neso/internal/pb/onnxpb"
	"neso/internal/tensor"
)

// Values of TensorProto.DataType.
const (
	int32Elements = 6
	int64Elements = 7
)

// isFloat covers FLOAT, FLOAT16, DOUBLE and BFLOAT16.
func isFloat(dataType int64) bool { return slices.Contains([]int64{1, 10, 11, 16}, dataType) }

func isReference(attribute *onnxpb.Attribute) bool { return attribute.RefAttrName != nil }

// singleInt returns no value or one.
func singleInt(attribute *onnxpb.Attribute) []int64 {
	if attribute.I == nil {
		return nil
	}
	return []int64{attribute.GetI()}
}

// intAttribute returns 0 unless the node has exactly one value of that name.
func intAttribute(node *onnxpb.Node, name string) int64 {
	var values []int64
	for _, attribute := range node.GetAttribute() {
		if attribute.GetName() == name {
			if values = append(values, singleInt(attribute)...); isReference(attribute) {
				return 0
			}
		}
	}
	if len(values) != 1 {
		return 0
	}
	return values[0]
}

func constantNodeFacts(node *onnxpb.Node) facts {
	if len(node.GetAttribute()) != 1 || isReference(node.GetAttribute()[0]) {
		return facts{constant: true, settled: true}
	}
	switch attribute := node.GetAttribute()[0]; attribute.GetName() {
	case "value":
		return constantFacts(attribute.GetT())
	case "value_float", "value_floats":
		return facts{constant: true, settled: true, float: true}
	case "value_int":
		return facts{constant: true, settled: true, divisor: areDivisors(singleInt(attribute))}
	case "value_ints":
		return facts{constant: true, settled: true, divisor: areDivisors(attribute.GetInts())}
	default:
		return facts{constant: true, settled: true}
	}
}

func constantFacts(t *onnxpb.Tensor) facts {
	elements := integers(t)
	count, _ := tensor.Shape(t.GetDims()).Elements()
	whole := int64(len(elements)) == count && !isExternal(t)
	return facts{
		constant: true, settled: true, matrix: len(t.GetDims()) >= 2,
		float: isFloat(int64(t.GetDataType())), divisor: whole && areDivisors(elements),
	}
}

// misshapen reports whether t's shape is impossible, or at odds with the data that an
// outline has. The runtime reads integers to infer shapes before it checks them.
func misshapen(t *onnxpb.Tensor) bool {
	count, ok := tensor.Shape(t.GetDims()).Elements()
	size := map[int32]int64{int32Elements: 4, int64Elements: 8}[t.GetDataType()]
	if !ok || size == 0 {
		return !ok
	}
	found := int64(len(integers(t))) + t.GetOmittedBytes()/size
	return (found > 0 || len(t.GetRawData()) > 0) && found != count
}

// integers returns those elements of an INT32 or INT64 tensor that an outline has.
func integers(t *onnxpb.Tensor) (elements []int64) {
	switch t.GetDataType() {
	case int32Elements:
		for _, element := range t.GetInt32Data() {
			elements = append(elements, int64(element))
		}
		for raw := t.GetRawData(); len(raw) >= 4; raw = raw[4:] {
			elements = append(elements, int64(int32(binary.LittleEndian.Uint32(raw))))
		}
	case int64Elements:
		elements = slices.Clone(t.GetInt64Data())
		for raw := t.GetRawData(); len(raw) >= 8; raw = raw[8:] {
			elements = append(elements, int64(binary.LittleEndian.Uint64(raw)))
		}
	}
	return elements
}

// areDivisors excludes -1 too: the lowest integer has no opposite, and the processor traps.
func areDivisors(elements []int64) bool {
	return len(elements) > 0 && !slices.Contains(elements, 0) && !slices.Contains(elements, -1)
}
