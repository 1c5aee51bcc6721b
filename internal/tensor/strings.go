package tensor

import (
	"encoding/binary"
	"fmt"
	"iter"
)

const lengthPrefixSize = 4

// AppendString appends one element of a Bytes tensor to data.
func AppendString[S string | []byte](data []byte, element S) []byte {
	return append(binary.LittleEndian.AppendUint32(data, uint32(len(element))), element...)
}

// CutString splits the first element off the data of a Bytes tensor. It reports
// false if data does not begin with a whole element.
func CutString(data []byte) (element, rest []byte, ok bool) {
	if len(data) < lengthPrefixSize {
		return nil, data, false
	}
	end := lengthPrefixSize + int(binary.LittleEndian.Uint32(data))
	if end > len(data) {
		return nil, data, false
	}
	return data[lengthPrefixSize:end:end], data[end:], true
}

// Strings yields the elements in the data of a Bytes tensor, without copying.
func Strings(data []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for {
			element, rest, ok := CutString(data)
			if !ok || !yield(element) {
				return
			}
			data = rest
		}
	}
}

func checkStrings(data []byte, want int64, shape Shape) error {
	var got int64
	for ; len(data) > 0; got++ {
		var ok bool
		if _, data, ok = CutString(data); !ok {
			return fmt.Errorf("element %d is cut short with %d bytes left; each BYTES element follows its length as a little-endian uint32", got, len(data))
		}
	}
	if got != want {
		return fmt.Errorf("expected %d BYTES elements for shape %v, got %d", want, shape, got)
	}
	return nil
}
