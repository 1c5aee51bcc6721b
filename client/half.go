package client

import (
	"math"
	"strconv"

	"github.com/x448/float16"
)

// A Float16 is the bits of an IEEE half-precision number: an element of an [FP16] tensor.
type Float16 uint16

// ToFloat16 rounds f to the nearest value, ties to even.
func ToFloat16(f float32) Float16 { return Float16(float16.Fromfloat32(f)) }

// Float32 is exact.
func (h Float16) Float32() float32 { return float16.Float16(h).Float32() }

func (h Float16) String() string { return strconv.FormatFloat(float64(h.Float32()), 'g', -1, 32) }

// A BFloat16 is the upper half of a float32's bits: an element of a [BF16] tensor.
type BFloat16 uint16

// ToBFloat16 rounds f to the nearest value, ties to even.
func ToBFloat16(f float32) BFloat16 {
	bits := math.Float32bits(f)
	if math.IsNaN(float64(f)) {
		return BFloat16(bits>>16 | 0x40) // rounding could make it infinite
	}
	return BFloat16((bits + 0x7fff + bits>>16&1) >> 16)
}

// Float32 is exact.
func (h BFloat16) Float32() float32 { return math.Float32frombits(uint32(h) << 16) }

func (h BFloat16) String() string { return strconv.FormatFloat(float64(h.Float32()), 'g', -1, 32) }
