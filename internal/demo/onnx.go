package demo

import (
	"encoding/binary"
	"math"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

// A message is encoded protobuf fields. Joining two gives one with the fields of
// both, which is all that writing a small ONNX file takes. The field numbers below
// are those of onnx.proto.
type message []byte

// Element types.
const (
	typeFloat  = 1
	typeUint8  = 2
	typeString = 8
)

func number(field protowire.Number, value int) message {
	return protowire.AppendVarint(protowire.AppendTag(nil, field, protowire.VarintType), uint64(value))
}

func nested(field protowire.Number, parts ...message) message {
	return protowire.AppendBytes(protowire.AppendTag(nil, field, protowire.BytesType), slices.Concat(parts...))
}

func text(field protowire.Number, value string) message { return nested(field, message(value)) }

// model makes a ModelProto from the fields of its graph.
func model(name string, graph ...message) message {
	const irVersion, opset = 8, 17
	return slices.Concat(number(1, irVersion), nested(7, text(2, name), slices.Concat(graph...)), nested(8, number(2, opset)))
}

func input(name string, elementType, width int) message {
	return nested(11, rowsOf(name, elementType, width))
}

func output(name string, elementType, width int) message {
	return nested(12, rowsOf(name, elementType, width))
}

// rowsOf makes a ValueInfoProto of shape [batch, width].
func rowsOf(name string, elementType, width int) message {
	shape := nested(2, nested(1, text(2, "batch")), nested(1, number(1, width)))
	return slices.Concat(text(1, name), nested(2, nested(1, number(1, elementType), shape)))
}

func floats(name string, values []float32, dims ...int) message {
	var raw message
	for _, value := range values {
		raw = binary.LittleEndian.AppendUint32(raw, math.Float32bits(value))
	}
	return initializer(name, typeFloat, dims, nested(9, raw))
}

func texts(name string, values []string) message {
	var data message
	for _, value := range values {
		data = append(data, text(6, value)...)
	}
	return initializer(name, typeString, []int{len(values)}, data)
}

func initializer(name string, elementType int, dims []int, data message) message {
	var shape message
	for _, size := range dims {
		shape = append(shape, number(1, size)...)
	}
	return nested(5, shape, number(2, elementType), text(8, name), data)
}

func node(operator string, inputs []string, result string, attributes ...message) message {
	var operands message
	for _, name := range inputs {
		operands = append(operands, text(1, name)...)
	}
	return nested(1, operands, text(2, result), text(4, operator), slices.Concat(attributes...))
}

func intAttribute(name string, value int) message {
	const kindInt = 2
	return nested(5, text(1, name), number(3, value), number(20, kindInt))
}
