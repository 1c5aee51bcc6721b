package grpcapi

import (
	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/tensor"
)

// DecodeContents turns typed contents into tensor data. Where the field's type
// is the tensor's, the two share their bytes.
func DecodeContents(dataType tensor.DataType, shape tensor.Shape, c *pb.InferTensorContents) ([]byte, error) {
	want, ok := shape.Elements()
	if !ok {
		return nil, infer.Invalidf("shape %v has a negative dimension or too many elements", shape)
	}
	total := countValues(c)
	if want == 0 && total == 0 {
		return nil, nil
	}
	field, count := contentsField(dataType, c)
	switch {
	case field == "":
		return nil, infer.Invalidf("%v has no field in contents; send the inputs in raw_input_contents", dataType)
	case count != total:
		return nil, infer.Invalidf("%v values belong in contents.%s, but another field is set", dataType, field)
	case int64(count) != want:
		return nil, infer.Invalidf("expected %d values in contents.%s for shape %v, got %d", want, field, shape, count)
	}

	switch dataType {
	case tensor.Bool:
		return tensor.AsBytes(c.BoolContents), nil
	case tensor.Int8:
		return narrow[int8](c.IntContents, dataType)
	case tensor.Int16:
		return narrow[int16](c.IntContents, dataType)
	case tensor.Int32:
		return tensor.AsBytes(c.IntContents), nil
	case tensor.Int64:
		return tensor.AsBytes(c.Int64Contents), nil
	case tensor.Uint8:
		return narrow[uint8](c.UintContents, dataType)
	case tensor.Uint16:
		return narrow[uint16](c.UintContents, dataType)
	case tensor.Uint32:
		return tensor.AsBytes(c.UintContents), nil
	case tensor.Uint64:
		return tensor.AsBytes(c.Uint64Contents), nil
	case tensor.FP32:
		return tensor.AsBytes(c.Fp32Contents), nil
	case tensor.FP64:
		return tensor.AsBytes(c.Fp64Contents), nil
	default:
		return joinStrings(c.BytesContents), nil
	}
}

// contentsField returns the name and length of the field that carries a data
// type. The 16-bit floats have none.
func contentsField(dataType tensor.DataType, c *pb.InferTensorContents) (name string, count int) {
	switch dataType {
	case tensor.Bool:
		return "bool_contents", len(c.GetBoolContents())
	case tensor.Int8, tensor.Int16, tensor.Int32:
		return "int_contents", len(c.GetIntContents())
	case tensor.Int64:
		return "int64_contents", len(c.GetInt64Contents())
	case tensor.Uint8, tensor.Uint16, tensor.Uint32:
		return "uint_contents", len(c.GetUintContents())
	case tensor.Uint64:
		return "uint64_contents", len(c.GetUint64Contents())
	case tensor.FP32:
		return "fp32_contents", len(c.GetFp32Contents())
	case tensor.FP64:
		return "fp64_contents", len(c.GetFp64Contents())
	case tensor.Bytes:
		return "bytes_contents", len(c.GetBytesContents())
	default:
		return "", 0
	}
}

func countValues(c *pb.InferTensorContents) int {
	if c == nil {
		return 0
	}
	return len(c.BoolContents) + len(c.IntContents) + len(c.Int64Contents) + len(c.UintContents) +
		len(c.Uint64Contents) + len(c.Fp32Contents) + len(c.Fp64Contents) + len(c.BytesContents)
}

func narrow[Narrow int8 | int16 | uint8 | uint16, Wide int32 | uint32](values []Wide, dataType tensor.DataType) ([]byte, error) {
	elements := make([]Narrow, len(values))
	for i, value := range values {
		if elements[i] = Narrow(value); Wide(elements[i]) != value {
			return nil, infer.Invalidf("element %d is %d, which does not fit in %v", i, value, dataType)
		}
	}
	return tensor.AsBytes(elements), nil
}

func joinStrings(elements [][]byte) []byte {
	size := 0
	for _, element := range elements {
		size += 4 + len(element)
	}
	data := make([]byte, 0, size)
	for _, element := range elements {
		data = tensor.AppendString(data, element)
	}
	return data
}
