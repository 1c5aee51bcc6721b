// Package tensor holds typed, shaped buffers and says who owns their bytes.
package tensor

// DataType is the element type of a tensor. The values are those of the model
// configuration's DataType enum, so the two convert with a cast.
type DataType int32

// The element types of the KServe v2 protocol.
const (
	Invalid DataType = iota
	Bool
	Uint8
	Uint16
	Uint32
	Uint64
	Int8
	Int16
	Int32
	Int64
	FP16
	FP32
	FP64
	Bytes
	BF16
)

var dataTypes = [...]struct {
	name string
	size int
}{
	Invalid: {"INVALID", 0},
	Bool:    {"BOOL", 1},
	Uint8:   {"UINT8", 1},
	Uint16:  {"UINT16", 2},
	Uint32:  {"UINT32", 4},
	Uint64:  {"UINT64", 8},
	Int8:    {"INT8", 1},
	Int16:   {"INT16", 2},
	Int32:   {"INT32", 4},
	Int64:   {"INT64", 8},
	FP16:    {"FP16", 2},
	FP32:    {"FP32", 4},
	FP64:    {"FP64", 8},
	Bytes:   {"BYTES", 0},
	BF16:    {"BF16", 2},
}

// DataTypeNames lists the wire names, for error messages.
const DataTypeNames = "BOOL, UINT8, UINT16, UINT32, UINT64, INT8, INT16, INT32, INT64, FP16, BF16, FP32, FP64, BYTES"

// ParseDataType returns the type with a wire name such as "FP32", or Invalid.
func ParseDataType(name string) DataType {
	for t := Bool; t <= BF16; t++ {
		if dataTypes[t].name == name {
			return t
		}
	}
	return Invalid
}

// Valid reports whether t is one of the protocol's types.
func (t DataType) Valid() bool { return t >= Bool && t <= BF16 }

// String returns the wire name.
func (t DataType) String() string {
	if !t.Valid() {
		t = Invalid
	}
	return dataTypes[t].name
}

// Size returns the bytes in one element, or 0 for Bytes, whose elements vary.
func (t DataType) Size() int {
	if !t.Valid() {
		return 0
	}
	return dataTypes[t].size
}
