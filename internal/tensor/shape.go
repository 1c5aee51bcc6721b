package tensor

import (
	"math/bits"
	"strconv"
)

// Variable marks a dimension of any size in a declared shape.
const Variable = -1

// MaxRank bounds the dimensions of a tensor that a client may send.
const MaxRank = 64

// maxElements keeps a count times any element size within an int64.
const maxElements = 1 << 59

// A Shape lists dimensions, outermost first. The empty shape is a scalar.
// Shapes are shared freely, so replace one rather than edit it.
type Shape []int64

// Elements returns the product of the dimensions. It reports false if one is
// negative or the product is too large to be real.
func (s Shape) Elements() (int64, bool) {
	product, empty := uint64(1), false
	for _, dim := range s {
		switch {
		case dim < 0:
			return 0, false
		case dim == 0:
			// The other dimensions are still multiplied: runtimes compute strides from them.
			empty = true
			continue
		}
		overflow, low := bits.Mul64(product, uint64(dim))
		if overflow != 0 || low > maxElements {
			return 0, false
		}
		product = low
	}
	if empty {
		return 0, true
	}
	return int64(product), true
}

// Fits reports whether s is an instance of a declared shape.
func (s Shape) Fits(declared Shape) bool {
	if len(s) != len(declared) {
		return false
	}
	for i, dim := range declared {
		if dim != Variable && dim != s[i] {
			return false
		}
	}
	return true
}

// String formats s as "[2,3]".
func (s Shape) String() string {
	text := []byte{'['}
	for i, dim := range s {
		if i > 0 {
			text = append(text, ',')
		}
		text = strconv.AppendInt(text, dim, 10)
	}
	return string(append(text, ']'))
}
