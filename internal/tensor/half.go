package tensor

import (
	"math"

	"github.com/x448/float16"
)

// ToFP16 rounds f to the nearest IEEE half-precision value, ties to even.
func ToFP16(f float32) uint16 { return float16.Fromfloat32(f).Bits() }

// FromFP16 widens an IEEE half-precision value.
func FromFP16(half uint16) float32 { return float16.Frombits(half).Float32() }

// ToBF16 rounds f to the nearest bfloat16 value, ties to even.
func ToBF16(f float32) uint16 {
	bits := math.Float32bits(f)
	if math.IsNaN(float64(f)) {
		// Rounding could carry a NaN's payload away and leave an infinity.
		return uint16(bits>>16) | 0x40
	}
	return uint16((bits + 0x7fff + bits>>16&1) >> 16)
}

// FromBF16 widens a bfloat16 value.
func FromBF16(half uint16) float32 { return math.Float32frombits(uint32(half) << 16) }
