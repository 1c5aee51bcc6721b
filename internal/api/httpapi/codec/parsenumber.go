package codec

import (
	"bytes"
	"math"
	"math/bits"
	"strconv"
	"unsafe"
)

// A number is a JSON number, as text and as mantissa × 10^exponent.
type number struct {
	text     []byte
	mantissa uint64
	exponent int
	negative bool
	// integral says that the text has neither a point nor an exponent.
	integral bool
	// long says that only the text has the value: there are too many digits for
	// the mantissa, or it is NaN or an infinity.
	long bool
}

// maxDigits is how many decimal digits always fit a uint64.
const maxDigits = 19

// number reads a number into n. It consumes nothing if none is next.
func (s *scanner) number(n *number) bool {
	negative := s.peek() == '-'
	text, i := s.text, s.pos
	if negative {
		i++
	}
	first := i
	mantissa, i := digits(text, i, 0)
	count := i - first
	if count == 0 {
		return s.nonFinite(n)
	}
	if text[first] == '0' {
		if count > 1 {
			return false
		}
		count = 0
	}
	whole, exponent := i, 0
	if i < len(text) && text[i] == '.' {
		i++
		for count == 0 && i < len(text) && text[i] == '0' {
			i++
		}
		first = i
		mantissa, i = manyDigits(text, i, mantissa)
		count += i - first
		if exponent = whole + 1 - i; exponent == 0 {
			return false
		}
	}
	long := count > maxDigits
	if i < len(text) && text[i]|0x20 == 'e' {
		power, end, ok := powerOfTen(text, i+1)
		if end == 0 {
			return false
		}
		i, exponent, long = end, exponent+power, long || !ok
	}
	n.text, n.mantissa, n.exponent = text[s.pos:i], mantissa, exponent
	n.negative, n.integral, n.long = negative, i == whole, long
	s.pos = i
	return true
}

// manyDigits is digits for where a long run is likely: it takes eight at a time.
func manyDigits(text []byte, i int, value uint64) (_ uint64, end int) {
	for ; len(text)-i >= 8; i += 8 {
		word := littleEndian.Uint64(text[i:]) ^ 0x30303030_30303030
		if (word|(word+0x06060606_06060606))&0xf0f0f0f0_f0f0f0f0 != 0 {
			break
		}
		// Join neighbours: digits into pairs, pairs into fours, fours into one.
		word = (word*10 + word>>8) & 0x00ff00ff_00ff00ff
		word = (word*100 + word>>16) & 0x0000ffff_0000ffff
		value = value*1e8 + (word*1e4+word>>32)&0xffffffff
	}
	return digits(text, i, value)
}

// digits adds the digits at text[i:] to value, which may wrap.
func digits(text []byte, i int, value uint64) (_ uint64, end int) {
	for ; i < len(text) && text[i]-'0' <= 9; i++ {
		value = value*10 + uint64(text[i]-'0')
	}
	return value, i
}

// powerOfTen reads what follows an 'e'. The end is 0 if that is malformed, and
// ok is false if the power has too many digits to hold.
func powerOfTen(text []byte, i int) (power, end int, ok bool) {
	sign := 1
	if i < len(text) && (text[i] == '+' || text[i] == '-') {
		if text[i] == '-' {
			sign = -1
		}
		i++
	}
	value, end := digits(text, i, 0)
	if end == i {
		return 0, 0, false
	}
	return sign * int(value), end, end-i <= 6
}

func (s *scanner) nonFinite(n *number) bool {
	start := s.pos
	for _, literal := range [...]string{"NaN", "Infinity", "-Infinity", "Inf", "-Inf"} {
		if s.word(literal) {
			*n = number{text: s.text[start:s.pos], long: true}
			return true
		}
	}
	return false
}

// exactPowers are the powers of ten that a float64 holds exactly.
var exactPowers = [...]float64{
	1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11,
	1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22,
}

// estimate returns n after at most two roundings, and after one if the mantissa
// has at most 53 bits. It reports false if n is beyond that.
func (n *number) estimate() (float64, bool) {
	if n.long || n.exponent <= -len(exactPowers) || n.exponent >= len(exactPowers) {
		return 0, false
	}
	f := float64(n.mantissa)
	if n.exponent < 0 {
		f /= exactPowers[-n.exponent]
	} else {
		f *= exactPowers[n.exponent]
	}
	if n.negative {
		f = -f
	}
	return f, true
}

// float64 rounds n correctly, and reports false if it is finite but too large.
func (n *number) float64() (float64, bool) {
	if f, ok := n.estimate(); ok && n.mantissa < 1<<53 {
		return f, true
	}
	return n.parse(64)
}

// float32 rounds n correctly, and reports false if it is finite but too large.
func (n *number) float32() (float32, bool) {
	// Narrowing drops 29 bits. The estimate's error matters only where they put
	// it within a few units of halfway between two float32 values.
	const dropped, halfway, margin = 1<<29 - 1, 1 << 28, 4
	f, ok := n.estimate()
	if ok && math.Float64bits(f)&dropped-(halfway-margin) > 2*margin && math.Abs(f) < math.MaxFloat32 {
		return float32(f), true
	}
	f, ok = n.parse(32)
	return float32(f), ok
}

func (n *number) parse(bitSize int) (float64, bool) {
	// Go's NaN has a payload. Clients expect the plain one that they sent.
	const quietNaN = 0x7ff8 << 48
	if n.text[0] == 'N' {
		return math.Float64frombits(quietNaN), true
	}
	f, err := strconv.ParseFloat(unsafe.String(&n.text[0], len(n.text)), bitSize)
	return f, err == nil
}

// half rounds n to a 16-bit float, and reports false if it is finite but too large.
func (n *number) half(narrow func(float32) uint16, widen func(uint16) float32) (uint16, bool) {
	wide, ok := n.float64()
	// Rounding to an odd float32 keeps the second rounding from seeing a false tie.
	single := float32(wide)
	if raw := math.Float32bits(single); raw&1 == 0 {
		if math.Abs(float64(single)) > math.Abs(wide) {
			single = math.Float32frombits(raw - 1)
		} else if math.Abs(float64(single)) < math.Abs(wide) {
			single = math.Float32frombits(raw + 1)
		}
	}
	half := narrow(single)
	return half, ok && math.IsInf(float64(widen(half)), 0) == math.IsInf(wide, 0)
}

// magnitude returns the absolute value of n if that is a whole number that fits.
// Such spellings as 3.0 and 1e3 count.
func (n *number) magnitude() (uint64, bool) {
	if n.long {
		whole, fraction, _ := bytes.Cut(bytes.TrimPrefix(n.text, []byte("-")), []byte("."))
		value, err := strconv.ParseUint(string(whole), 10, 64)
		return value, err == nil && len(bytes.TrimLeft(fraction, "0")) == 0
	}
	value := n.mantissa
	for exponent := n.exponent; exponent != 0 && value != 0; {
		var lost uint64
		if exponent < 0 {
			value, lost = value/10, value%10
			exponent++
		} else {
			lost, value = bits.Mul64(value, 10)
			exponent--
		}
		if lost != 0 {
			return 0, false
		}
	}
	return value, true
}

// integer returns n in two's complement, if it is a whole number from -below to above.
func (n *number) integer(below, above uint64) (uint64, bool) {
	value, ok := n.magnitude()
	if n.negative {
		return -value, ok && value <= below
	}
	return value, ok && value <= above
}

// natural reads a whole number from 0 that fits an int64.
func (s *scanner) natural(what string) int64 {
	var n number
	if s.number(&n) {
		if value, ok := n.integer(0, math.MaxInt64); ok {
			return int64(value)
		}
		s.pos -= len(n.text)
	}
	s.expected(what)
	return 0
}
