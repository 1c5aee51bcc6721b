package client

import (
	"encoding/binary"
	"fmt"
	"math"
	"unsafe"
)

// A DataType is the type of a tensor's elements, as the protocol spells it.
type DataType string

// The data types. [Element] has the Go type of each.
const (
	Bool   DataType = "BOOL"
	Int8   DataType = "INT8"
	Int16  DataType = "INT16"
	Int32  DataType = "INT32"
	Int64  DataType = "INT64"
	Uint8  DataType = "UINT8"
	Uint16 DataType = "UINT16"
	Uint32 DataType = "UINT32"
	Uint64 DataType = "UINT64"
	FP16   DataType = "FP16"
	BF16   DataType = "BF16"
	FP32   DataType = "FP32"
	FP64   DataType = "FP64"
	Bytes  DataType = "BYTES"
)

// Size returns the bytes in one element, or 0 for [Bytes] and for what is not a data type.
func (t DataType) Size() int {
	switch t {
	case Bool, Int8, Uint8:
		return 1
	case Int16, Uint16, FP16, BF16:
		return 2
	case Int32, Uint32, FP32:
		return 4
	case Int64, Uint64, FP64:
		return 8
	default:
		return 0
	}
}

// An Element is the Go type of a tensor's elements. Both string and []byte stand for [Bytes].
type Element interface {
	bool | int8 | int16 | int32 | int64 | uint8 | uint16 | uint32 | uint64 |
		Float16 | BFloat16 | float32 | float64 | string | []byte
}

func typeOf[T Element]() DataType {
	switch any((*T)(nil)).(type) {
	case *bool:
		return Bool
	case *int8:
		return Int8
	case *int16:
		return Int16
	case *int32:
		return Int32
	case *int64:
		return Int64
	case *uint8:
		return Uint8
	case *uint16:
		return Uint16
	case *uint32:
		return Uint32
	case *uint64:
		return Uint64
	case *Float16:
		return FP16
	case *BFloat16:
		return BF16
	case *float32:
		return FP32
	case *float64:
		return FP64
	default:
		return Bytes
	}
}

// A Tensor is a named array. [NewTensor] makes one from a slice, and [Values] gives the slice back.
type Tensor struct {
	Name string
	Type DataType
	// Shape begins with the batch size if the model batches. It is empty for a scalar.
	Shape []int64
	// Data is as on the wire: row-major and little-endian, and for [Bytes], each element after its
	// length as a uint32.
	Data []byte
}

// NewTensor returns a tensor of the values, in row-major order. With no shape it is a vector.
//
// Unless the values are strings or byte slices it shares their memory, so they must not change
// during a call that sends it. That call checks that they fill the shape.
func NewTensor[T Element](name string, values []T, shape ...int64) Tensor {
	if len(shape) == 0 {
		shape = []int64{int64(len(values))}
	}
	t := Tensor{Name: name, Type: typeOf[T](), Shape: shape}
	switch values := any(&values).(type) {
	case *[]string:
		t.Data = joinElements(*values)
	case *[][]byte:
		t.Data = joinElements(*values)
	}
	if t.Type != Bytes {
		t.Data = unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*t.Type.Size())
	}
	return t
}

// Values returns a tensor's elements, in row-major order. T must be the type that it has: nothing
// is converted. Except for strings, the result may share the tensor's memory.
func Values[T Element](t Tensor) ([]T, error) {
	if want := typeOf[T](); t.Type != want {
		return nil, failure(ErrInvalid, "tensor %q is %s, and cannot be read as %s", t.Name, t.Type, want)
	}
	count, err := t.count()
	if err != nil {
		return nil, failure(ErrInvalid, "tensor %q: %v", t.Name, err)
	}
	var values []T
	switch values := any(&values).(type) {
	case *[]string:
		*values = splitElements[string](t.Data, count)
	case *[][]byte:
		*values = splitElements[[]byte](t.Data, count)
	case *[]bool: // Go's must be 0 or 1
		*values = make([]bool, count)
		for i, b := range t.Data {
			(*values)[i] = b != 0
		}
	}
	if values != nil || count == 0 {
		return values, nil
	}
	first := unsafe.Pointer(&t.Data[0])
	if uintptr(first)%uintptr(t.Type.Size()) == 0 {
		return unsafe.Slice((*T)(first), count), nil
	}
	values = make([]T, count)
	copy(unsafe.Slice((*byte)(unsafe.Pointer(&values[0])), len(t.Data)), t.Data)
	return values, nil
}

// count returns the number of elements, if the data is what the type and the shape say.
func (t *Tensor) count() (int, error) {
	size := t.Type.Size()
	if size == 0 && t.Type != Bytes {
		return 0, fmt.Errorf("%q is not a data type", t.Type)
	}
	want := int64(1)
	for _, dimension := range t.Shape {
		if dimension < 0 || dimension > 0 && want > math.MaxInt64/dimension {
			return 0, fmt.Errorf("the shape %v has a dimension that is negative or too large", t.Shape)
		}
		want *= dimension
	}
	got, rest := 0, t.Data
	if size > 0 {
		got, rest = len(rest)/size, rest[:len(rest)%size]
	}
	for size == 0 && len(rest) >= 4 && uint64(binary.LittleEndian.Uint32(rest)) <= uint64(len(rest)-4) {
		got, rest = got+1, rest[4+int(binary.LittleEndian.Uint32(rest)):]
	}
	switch {
	case len(rest) > 0:
		return 0, fmt.Errorf("the data ends inside an element of type %s", t.Type)
	case int64(got) != want:
		return 0, fmt.Errorf("expected %d elements for the shape %v, got %d", want, t.Shape, got)
	}
	return got, nil
}

func joinElements[S string | []byte](elements []S) []byte {
	size := 4 * len(elements)
	for _, element := range elements {
		size += len(element)
	}
	data := make([]byte, 0, size)
	for _, element := range elements {
		data = append(binary.LittleEndian.AppendUint32(data, uint32(len(element))), element...)
	}
	return data
}

// splitElements takes data that count has checked.
func splitElements[S string | []byte](data []byte, count int) []S {
	elements := make([]S, count)
	for i := range elements {
		end := 4 + int(binary.LittleEndian.Uint32(data))
		elements[i], data = S(data[4:end:end]), data[end:]
	}
	return elements
}

// aligned returns size bytes of which the one at offset suits any element.
func aligned(size, offset int) []byte {
	buffer := make([]byte, size+8)
	skip := int(-(uintptr(unsafe.Pointer(&buffer[0])) + uintptr(offset)) % 8)
	return buffer[skip : skip+size : skip+size]
}
