package gguf

import (
	"fmt"
	"math/bits"
)

// A Tensor is an entry in a file's table.
type Tensor struct {
	Name string
	// Shape begins with the length of a row, which is the reverse of NumPy's order.
	Shape []int64
	Type  Type
}

// A Type is ggml's number for a way to store elements.
type Type uint32

// The types that are not quantized.
const (
	F32  Type = 0
	F16  Type = 1
	BF16 Type = 30
)

// A layout stores a row as blocks of so many elements in so many bytes.
type layout struct {
	name            string
	elements, bytes int64
}

var layouts = map[Type]layout{
	F32: {"F32", 1, 4}, F16: {"F16", 1, 2}, BF16: {"BF16", 1, 2}, 28: {"F64", 1, 8}, 43: {"F8_E4M3", 1, 1},
	24: {"I8", 1, 1}, 25: {"I16", 1, 2}, 26: {"I32", 1, 4}, 27: {"I64", 1, 8},

	41: {"Q1_0", 128, 18}, 42: {"Q2_0", 64, 18}, 2: {"Q4_0", 32, 18}, 3: {"Q4_1", 32, 20},
	6: {"Q5_0", 32, 22}, 7: {"Q5_1", 32, 24}, 8: {"Q8_0", 32, 34}, 9: {"Q8_1", 32, 36},

	10: {"Q2_K", 256, 84}, 11: {"Q3_K", 256, 110}, 12: {"Q4_K", 256, 144},
	13: {"Q5_K", 256, 176}, 14: {"Q6_K", 256, 210}, 15: {"Q8_K", 256, 292},

	19: {"IQ1_S", 256, 50}, 29: {"IQ1_M", 256, 56},
	16: {"IQ2_XXS", 256, 66}, 17: {"IQ2_XS", 256, 74}, 22: {"IQ2_S", 256, 82},
	18: {"IQ3_XXS", 256, 98}, 21: {"IQ3_S", 256, 110}, 20: {"IQ4_NL", 32, 18}, 23: {"IQ4_XS", 256, 136},

	34: {"TQ1_0", 256, 54}, 35: {"TQ2_0", 256, 66}, 39: {"MXFP4", 32, 17}, 40: {"NVFP4", 64, 36},
}

func (t Type) String() string {
	if l, ok := layouts[t]; ok {
		return l.name
	}
	return fmt.Sprintf("type %d", uint32(t))
}

const (
	maxDimensions = 4
	// No file is this large, and sums of a few such sizes cannot overflow.
	maxTensorBytes = 1 << 50
)

// Bytes is the size of the data, or -1 if the type is unknown or the shape impossible for it.
func (t Tensor) Bytes() int64 {
	l, known := layouts[t.Type]
	if !known || len(t.Shape) > maxDimensions {
		return -1
	}
	shape := [maxDimensions]int64{1, 1, 1, 1}
	copy(shape[:], t.Shape)
	if shape[0]%l.elements != 0 {
		return -1
	}
	shape[0] /= l.elements
	size := uint64(l.bytes)
	for _, n := range shape {
		var overflow uint64
		if overflow, size = bits.Mul64(size, uint64(n)); n < 0 || overflow != 0 || size > maxTensorBytes {
			return -1
		}
	}
	return int64(size)
}

func alignUp(n, alignment int64) int64 { return (n + alignment - 1) &^ (alignment - 1) }
