package codec

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/bits"
	"strconv"
)

// appendFloat64 prints the shortest text that reads back as f. It always has a
// point or an exponent, so that clients get a float, and the sign of a zero.
func appendFloat64(dst []byte, f float64) []byte {
	switch size := math.Abs(f); {
	case math.IsNaN(f):
		return append(dst, "NaN"...)
	case math.IsInf(f, 1):
		return append(dst, "Infinity"...)
	case math.IsInf(f, -1):
		return append(dst, "-Infinity"...)
	case size != 0 && (size < 1e-6 || size >= 1e21):
		return strconv.AppendFloat(dst, f, 'e', -1, 64)
	}
	start := len(dst)
	dst = strconv.AppendFloat(dst, f, 'f', -1, 64)
	if bytes.IndexByte(dst[start:], '.') < 0 {
		dst = append(dst, ".0"...)
	}
	return dst
}

// significant is how many decimal digits tell any float64 from its neighbours.
const significant = 17

var powersOfFive = func() (powers [24]uint64) {
	powers[0] = 1
	for i := 1; i < len(powers); i++ {
		powers[i] = 5 * powers[i-1]
	}
	return powers
}()

// appendFloat32 prints f widened, as Triton does, so that a client gets the same
// value whether it reads a float32 or a float64. For everyday magnitudes one
// multiplication gives 17 exact digits, far faster than a search for the fewest.
func appendFloat32(dst []byte, f float32) []byte {
	raw := math.Float32bits(f)
	log2 := int(raw>>23&0xff) - 127
	if log2 < -19 || log2 > 48 {
		return appendFloat64(dst, float64(f))
	}
	if f < 0 {
		dst = append(dst, '-')
	}
	mantissa := uint64(raw&(1<<23-1) | 1<<23)
	// 78913/2^18 is log10(2), so this is the count of digits before the point, or one less.
	whole := log2*78913>>18 + 1
	scaled := scale(mantissa, log2-23, significant-whole)
	if scaled >= 1e17 {
		whole++
		scaled = scale(mantissa, log2-23, significant-whole)
	}

	var text [significant]byte
	text[0] = '0' + byte(scaled/1e16)
	binary.LittleEndian.PutUint64(text[1:], eightDigits(scaled/1e8%1e8))
	binary.LittleEndian.PutUint64(text[9:], eightDigits(scaled%1e8))
	end := significant
	for end > whole+1 && text[end-1] == '0' {
		end--
	}
	if whole <= 0 {
		return append(append(dst, "0.00000"[:2-whole]...), text[:end]...)
	}
	dst = append(append(dst, text[:whole]...), '.')
	return append(dst, text[whole:end]...)
}

// scale returns mantissa × 2^twos × 10^tens, rounded. The result must fit.
func scale(mantissa uint64, twos, tens int) uint64 {
	high, low := bits.Mul64(mantissa, powersOfFive[tens])
	shift := -(twos + tens)
	if shift <= 0 {
		return low << -shift
	}
	return (high<<(64-shift) | low>>shift) + low>>(shift-1)&1
}

// eightDigits spells a value below 1e8 in ASCII, first digit in the lowest byte.
// It divides two, then four lanes of the word at once, by multiplying.
func eightDigits(value uint64) uint64 {
	fours := value/1e4 | value%1e4<<32
	hundreds := fours * 10486 >> 20 & 0x7f_0000007f
	twos := hundreds | (fours-100*hundreds)<<16
	tens := twos * 103 >> 10 & 0xf_000f_000f_000f
	return tens | (twos-10*tens)<<8 | 0x30303030_30303030
}
