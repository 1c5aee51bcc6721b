package tensor

import (
	"errors"
	"fmt"
	"unsafe"
)

// A Tensor is a named array in row-major, little-endian order. The elements of
// a Bytes tensor each follow a uint32 length, as on the wire.
//
// Copying a Tensor copies no data and takes no reference: see Retain.
type Tensor struct {
	Name  string
	Type  DataType
	Shape Shape
	// Data need not be aligned. On a device it gives the address and length
	// only, and must not be read.
	Data []byte
	// Block holds Data, or is nil when the garbage collector does.
	Block *Block
}

// Place says where t's bytes are.
func (t *Tensor) Place() Place {
	if t.Block == nil {
		return Place{Memory: Heap}
	}
	return t.Block.place
}

// OnDevice reports whether t's bytes are on a card, where the host cannot read them.
func (t *Tensor) OnDevice() bool { return t.Block != nil && t.Block.place.Memory == Device }

// Retain takes a further reference to t's bytes, for one more Release.
func (t *Tensor) Retain() {
	if t.Block != nil {
		t.Block.retain()
	}
}

// Release gives up t's bytes and clears t, so that releasing it twice is harmless.
func (t *Tensor) Release() {
	if t.Block != nil {
		t.Block.release()
	}
	t.Data, t.Block = nil, nil
}

// ReleaseAll releases each of the tensors.
func ReleaseAll(tensors []Tensor) {
	for i := range tensors {
		tensors[i].Release()
	}
}

// Find returns the tensor with the name, or nil.
func Find(tensors []Tensor, name string) *Tensor {
	for i := range tensors {
		if tensors[i].Name == name {
			return &tensors[i]
		}
	}
	return nil
}

// Check reports whether t's bytes are exactly what its type and shape call for.
func (t *Tensor) Check() error {
	if !t.Type.Valid() {
		return errors.New("the data type is not one of " + DataTypeNames)
	}
	count, ok := t.Shape.Elements()
	if !ok {
		return fmt.Errorf("shape %v has a negative dimension or too many elements", t.Shape)
	}
	if t.Type == Bytes {
		return checkStrings(t.Data, count, t.Shape)
	}
	if want := count * int64(t.Type.Size()); want != int64(len(t.Data)) {
		return fmt.Errorf("expected %d bytes for %v of shape %v, got %d", want, t.Type, t.Shape, len(t.Data))
	}
	return nil
}

// Aligned reports whether t's elements lie on their natural boundaries, as
// native code and View require.
func (t *Tensor) Aligned() bool {
	size := uintptr(t.Type.Size())
	return size <= 1 || uintptr(unsafe.Pointer(unsafe.SliceData(t.Data)))%size == 0
}

// Element is the Go type of a fixed-size element. FP16 and BF16 are uint16.
type Element interface {
	~bool | ~uint8 | ~uint16 | ~uint32 | ~uint64 | ~int8 | ~int16 | ~int32 | ~int64 | ~float32 | ~float64
}

// View returns aligned data as elements, without copying.
func View[T Element](data []byte) []T {
	var element T
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(data))), len(data)/int(unsafe.Sizeof(element)))
}

// AsBytes returns elements as tensor data, without copying.
func AsBytes[T Element](elements []T) []byte {
	var element T
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(elements))), len(elements)*int(unsafe.Sizeof(element)))
}
