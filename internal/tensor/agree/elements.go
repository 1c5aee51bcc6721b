package agree

import (
	"encoding/binary"
	"math"
	"strconv"

	"neso/internal/tensor"
)

func isFloat(t tensor.DataType) bool {
	return t == tensor.FP16 || t == tensor.BF16 || t == tensor.FP32 || t == tensor.FP64
}

func isFinite(v float64) bool { return !math.IsNaN(v) && !math.IsInf(v, 0) }

func floatCount(t *tensor.Tensor) int {
	if !isFloat(t.Type) {
		return 0
	}
	return len(t.Data) / t.Type.Size()
}

// floatAt does not need the data to be aligned.
func floatAt(t *tensor.Tensor, i int) float64 {
	data := t.Data[i*t.Type.Size():]
	switch t.Type {
	case tensor.FP16:
		return float64(tensor.FromFP16(binary.LittleEndian.Uint16(data)))
	case tensor.BF16:
		return float64(tensor.FromBF16(binary.LittleEndian.Uint16(data)))
	case tensor.FP32:
		return float64(math.Float32frombits(binary.LittleEndian.Uint32(data)))
	default:
		return math.Float64frombits(binary.LittleEndian.Uint64(data))
	}
}

func cutElement(t tensor.DataType, data []byte) (element, rest []byte) {
	if t == tensor.Bytes {
		element, rest, _ = tensor.CutString(data)
		return element, rest
	}
	return data[:t.Size()], data[t.Size():]
}

// showFloat gives as many digits as tell the value from its neighbours.
func showFloat(t tensor.DataType, value float64) string {
	if t == tensor.FP64 {
		return strconv.FormatFloat(value, 'g', -1, 64)
	}
	return strconv.FormatFloat(value, 'g', -1, 32)
}

// showText quotes text, or if it is long, the part where it first differs from other.
func showText(text, other []byte) string {
	const before, length = 20, 60
	shared := 0
	for shared < min(len(text), len(other)) && text[shared] == other[shared] {
		shared++
	}
	start := 0
	if max(len(text), len(other)) > length {
		start = max(0, shared-before)
	}
	end := min(len(text), start+length)
	shown := strconv.Quote(string(text[start:end]))
	if start > 0 {
		shown = "..." + shown
	}
	if end < len(text) {
		shown += "..."
	}
	return shown
}

// show formats an element that is no float, and that differs from other.
func show(t tensor.DataType, element, other []byte) string {
	var wide [8]byte
	copy(wide[:], element)
	bits := binary.LittleEndian.Uint64(wide[:])
	switch t {
	case tensor.Bytes:
		return showText(element, other)
	case tensor.Bool:
		if bits > 1 {
			return strconv.FormatUint(bits, 10)
		}
		return strconv.FormatBool(bits == 1)
	case tensor.Int8, tensor.Int16, tensor.Int32, tensor.Int64:
		unused := 64 - 8*len(element)
		return strconv.FormatInt(int64(bits)<<unused>>unused, 10)
	default:
		return strconv.FormatUint(bits, 10)
	}
}
