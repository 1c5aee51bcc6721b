package codec

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strconv"
	"unicode/utf8"

	"neso/internal/infer"
	"neso/internal/tensor"
)

// alignment suits every element type.
const alignment = 8

var littleEndian = binary.LittleEndian

// data reads a flat or nested array into t, whose type and shape are known.
func (d *Decoder) data(t *tensor.Tensor) { d.fill(t, (*Decoder).elements) }

// fill gives t the elements that read stores and counts.
func (d *Decoder) fill(t *tensor.Tensor, read func(d *Decoder, kind tensor.DataType, want int64) int64) {
	want, ok := t.Shape.Elements()
	if !ok {
		d.fail("shape %v has too many elements", t.Shape)
		return
	}
	// A BYTES element takes at least the four bytes of its length.
	size := int64(t.Type.Size())
	if t.Type == tensor.Bytes {
		size = 4
	}
	if want*size > d.room {
		d.failWith(TooLarge(fmt.Sprintf("%v of shape %v makes the decoded tensors", t.Type, t.Shape), d.limit))
		return
	}
	// An element and its comma take two bytes, so the text bounds the count too.
	most := int(min(want, int64(d.unread()/2))*size) + alignment
	if d.window != nil && most > leastBorrowed && t.Type != tensor.Bytes {
		defer d.borrowArena(most)()
		if d.err != nil {
			return
		}
	}
	d.arena = slices.Grow(d.arena, most)
	start := (len(d.arena) + alignment - 1) &^ (alignment - 1)
	d.arena = d.arena[:start]

	if got := read(d, t.Type, want); got != want {
		d.fail("expected %d elements for shape %v, got %d", want, t.Shape, got)
	}
	t.Data = d.arena[start:len(d.arena):len(d.arena)]
	if d.room -= int64(len(t.Data)); d.room < 0 {
		d.failWith(TooLarge("the decoded tensors are", d.limit))
	}
}

// elements counts the scalars in nested arrays, and stores the first want of them.
func (d *Decoder) elements(kind tensor.DataType, want int64) (count int64) {
	if d.peek() != '[' {
		d.expected("an array for 'data'")
	}
	for depth := 0; d.err == nil; {
		switch {
		case d.take('['):
			if depth++; depth > MaxDepth {
				d.tooDeep()
			}
			if d.peek() != ']' {
				continue
			}
		case count >= want:
			d.skip()
			count++
		default:
			if d.element(kind); d.err != nil {
				d.within("element %d", count)
			}
			count++
		}
		for !d.more(']') {
			if depth--; depth == 0 {
				return count
			}
		}
	}
	return count
}

// element appends one scalar to the arena.
func (d *Decoder) element(kind tensor.DataType) {
	var n number
	switch {
	case kind == tensor.Bytes:
		d.arena = tensor.AppendString(d.arena, d.str("a string for BYTES"))
	case kind == tensor.Bool:
		var value byte
		if d.boolean("true or false for BOOL") {
			value = 1
		}
		d.arena = append(d.arena, value)
	case !d.number(&n):
		d.expected(describe(kind))
	case !d.store(kind, &n):
		d.pos -= len(n.text)
		d.expected(describe(kind))
	}
}

// store appends n to the arena, and reports whether it fits the type.
func (d *Decoder) store(kind tensor.DataType, n *number) bool {
	switch kind {
	case tensor.FP32:
		f, ok := n.float32()
		d.arena = littleEndian.AppendUint32(d.arena, math.Float32bits(f))
		return ok
	case tensor.FP64:
		f, ok := n.float64()
		d.arena = littleEndian.AppendUint64(d.arena, math.Float64bits(f))
		return ok
	case tensor.FP16:
		half, ok := n.half(tensor.ToFP16, tensor.FromFP16)
		d.arena = littleEndian.AppendUint16(d.arena, half)
		return ok
	case tensor.BF16:
		half, ok := n.half(tensor.ToBF16, tensor.FromBF16)
		d.arena = littleEndian.AppendUint16(d.arena, half)
		return ok
	default:
		value, ok := n.integer(ranges[kind].below, ranges[kind].above)
		d.arena = littleEndian.AppendUint64(d.arena, value)[:len(d.arena)+kind.Size()]
		return ok
	}
}

// ranges gives how far each integer type reaches either side of zero.
var ranges = [tensor.BF16 + 1]struct{ below, above uint64 }{
	tensor.Uint8:  {0, math.MaxUint8},
	tensor.Uint16: {0, math.MaxUint16},
	tensor.Uint32: {0, math.MaxUint32},
	tensor.Uint64: {0, math.MaxUint64},
	tensor.Int8:   {-math.MinInt8, math.MaxInt8},
	tensor.Int16:  {-math.MinInt16, math.MaxInt16},
	tensor.Int32:  {-math.MinInt32, math.MaxInt32},
	tensor.Int64:  {-math.MinInt64, math.MaxInt64},
}

// describe says what an element of a numeric type may be.
func describe(kind tensor.DataType) string {
	if r := ranges[kind]; r.above != 0 {
		return fmt.Sprintf("a whole number from %d to %d for %v", int64(-r.below), r.above, kind)
	}
	return fmt.Sprintf("a number within the range of %v, NaN or Infinity", kind)
}

// appendData appends t's elements as a flat JSON array.
func appendData(dst []byte, t *tensor.Tensor) ([]byte, error) {
	dst = append(dst, '[')
	if t.Type.Size() > 0 {
		return closeList(appendElements(dst, t.Type, t.Data), ']'), nil
	}
	index := 0
	for element := range tensor.Strings(t.Data) {
		if !utf8.Valid(element) {
			return dst, infer.Invalidf(
				"output %s: element %d is not UTF-8, so JSON cannot carry it; ask for the output with the parameter binary_data set to true",
				infer.Quote(t.Name), index)
		}
		dst = append(AppendString(dst, element), ',')
		index++
	}
	return closeList(dst, ']'), nil
}

// appendElements prints fixed-size elements, each with a comma after it.
func appendElements(dst []byte, kind tensor.DataType, data []byte) []byte {
	for size := kind.Size(); len(data) >= size; data = data[size:] {
		dst = append(appendElement(dst, kind, data), ',')
	}
	return dst
}

// appendElement prints the fixed-size element that begins data.
func appendElement(dst []byte, kind tensor.DataType, data []byte) []byte {
	var value int64
	switch kind {
	case tensor.FP32:
		return appendFloat32(dst, math.Float32frombits(littleEndian.Uint32(data)))
	case tensor.FP64:
		return appendFloat64(dst, math.Float64frombits(littleEndian.Uint64(data)))
	case tensor.FP16:
		return appendFloat32(dst, tensor.FromFP16(littleEndian.Uint16(data)))
	case tensor.BF16:
		return appendFloat32(dst, tensor.FromBF16(littleEndian.Uint16(data)))
	case tensor.Bool:
		return strconv.AppendBool(dst, data[0] != 0)
	case tensor.Uint64:
		return strconv.AppendUint(dst, littleEndian.Uint64(data), 10)
	case tensor.Uint8:
		value = int64(data[0])
	case tensor.Uint16:
		value = int64(littleEndian.Uint16(data))
	case tensor.Uint32:
		value = int64(littleEndian.Uint32(data))
	case tensor.Int8:
		value = int64(int8(data[0]))
	case tensor.Int16:
		value = int64(int16(littleEndian.Uint16(data)))
	case tensor.Int32:
		value = int64(int32(littleEndian.Uint32(data)))
	default:
		value = int64(littleEndian.Uint64(data))
	}
	return strconv.AppendInt(dst, value, 10)
}

// closeList ends an array or object whose items each had a comma after them.
func closeList(dst []byte, closer byte) []byte {
	if last := len(dst) - 1; dst[last] == ',' {
		dst = dst[:last]
	}
	return append(dst, closer)
}
