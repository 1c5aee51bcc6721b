package modelfile

import (
	"encoding/binary"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"neso/internal/pb/onnxpb"
	"neso/internal/tensor"
)

// Fields of the format that onnxpb leaves undeclared.
const (
	attributeInt       protowire.Number = 3
	attributeReference protowire.Number = 21 // the value is the calling node's
	tensorInt32s       protowire.Number = 5
	tensorInt64s       protowire.Number = 7
)

// Values of TensorProto.DataType.
const (
	int32Elements = 6
	int64Elements = 7
)

// isFloat covers FLOAT, FLOAT16, DOUBLE and BFLOAT16.
func isFloat(dataType int64) bool { return slices.Contains([]int64{1, 10, 11, 16}, dataType) }

// undeclared calls visit with each occurrence of such a field, in its wire encoding.
func undeclared(message proto.Message, field protowire.Number, visit func(protowire.Type, []byte)) {
	for rest := message.ProtoReflect().GetUnknown(); len(rest) > 0; {
		number, wireType, size := protowire.ConsumeField(rest)
		if size < 0 {
			return
		}
		if _, _, tag := protowire.ConsumeTag(rest); number == field {
			visit(wireType, rest[tag:size])
		}
		rest = rest[size:]
	}
}

// varints returns the values of an undeclared integer field, packed or not.
func varints(message proto.Message, field protowire.Number) (values []int64) {
	undeclared(message, field, func(wireType protowire.Type, encoded []byte) {
		if wireType == protowire.BytesType {
			encoded, _ = protowire.ConsumeBytes(encoded)
		}
		for value, size := protowire.ConsumeVarint(encoded); size > 0; value, size = protowire.ConsumeVarint(encoded) {
			values, encoded = append(values, int64(value)), encoded[size:]
		}
	})
	return values
}

func isReference(attribute *onnxpb.Attribute) (found bool) {
	undeclared(attribute, attributeReference, func(protowire.Type, []byte) { found = true })
	return found
}

// intAttribute returns 0 unless the node has exactly one value of that name.
func intAttribute(node *onnxpb.Node, name string) int64 {
	var values []int64
	for _, attribute := range node.GetAttribute() {
		if attribute.GetName() == name {
			if values = append(values, varints(attribute, attributeInt)...); isReference(attribute) {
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
		return facts{settled: true}
	}
	switch attribute := node.GetAttribute()[0]; attribute.GetName() {
	case "value":
		return constantFacts(attribute.GetT())
	case "value_float", "value_floats":
		return facts{settled: true, float: true}
	case "value_int":
		return facts{settled: true, divisor: areDivisors(varints(attribute, attributeInt))}
	case "value_ints":
		return facts{settled: true, divisor: areDivisors(attribute.GetInts())}
	default:
		return facts{settled: true}
	}
}

func constantFacts(t *onnxpb.Tensor) facts {
	elements := integers(t)
	count, _ := tensor.Shape(t.GetDims()).Elements()
	whole := int64(len(elements)) == count && !isExternal(t)
	return facts{settled: true, float: isFloat(int64(t.GetDataType())), divisor: whole && areDivisors(elements)}
}

// misshapen reports whether t's shape is impossible, or at odds with the data that an
// outline has. The runtime reads integers to infer shapes before it checks them.
func misshapen(t *onnxpb.Tensor) bool {
	count, ok := tensor.Shape(t.GetDims()).Elements()
	isInteger := t.GetDataType() == int32Elements || t.GetDataType() == int64Elements
	found := int64(len(integers(t)))
	return !ok || isInteger && (found > 0 || len(t.GetRawData()) > 0) && found != count
}

// integers returns those elements of an INT32 or INT64 tensor that an outline has.
func integers(t *onnxpb.Tensor) (elements []int64) {
	switch t.GetDataType() {
	case int32Elements:
		for _, element := range varints(t, tensorInt32s) {
			elements = append(elements, int64(int32(element)))
		}
		for raw := t.GetRawData(); len(raw) >= 4; raw = raw[4:] {
			elements = append(elements, int64(int32(binary.LittleEndian.Uint32(raw))))
		}
	case int64Elements:
		elements = varints(t, tensorInt64s)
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
