package client

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"
)

func appendQuoted(b []byte, text string) []byte {
	if !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' || r == '"' || r == '\\' }) {
		return append(append(append(b, '"'), text...), '"')
	}
	quoted, _ := json.Marshal(text) // a string cannot fail
	return append(b, quoted...)
}

// appendMembers leaves a comma after each.
func appendMembers(b []byte, parameters []parameter) []byte {
	for _, p := range parameters {
		b = append(appendQuoted(b, p.key), ':')
		switch value := p.value.(type) {
		case string:
			b = appendQuoted(b, value)
		case float64:
			b = appendFloat(b, value)
		default:
			b = fmt.Append(b, value)
		}
		b = append(b, ',')
	}
	return b
}

// appendFloat always has an exponent, so that a whole number stays a float.
func appendFloat(b []byte, f float64) []byte {
	switch {
	case math.IsInf(f, 1):
		return append(b, "Infinity"...)
	case math.IsInf(f, -1):
		return append(b, "-Infinity"...)
	default:
		return strconv.AppendFloat(b, f, 'e', -1, 64)
	}
}

// closeList replaces the comma after the last item, if there is one.
func closeList(b []byte, closer byte) []byte {
	return append(bytes.TrimSuffix(b, []byte(",")), closer)
}

// decodeScalar returns a parameter's value, or nil.
func decodeScalar(text []byte) any {
	if n, err := strconv.ParseInt(string(text), 10, 64); err == nil {
		return n
	}
	if n, err := strconv.ParseUint(string(text), 10, 64); err == nil {
		return n
	}
	var value any
	_ = json.Unmarshal(text, &value) // then it stays nil
	switch value.(type) {
	case bool, string, float64:
		return value
	default:
		return nil
	}
}

// appendElements appends a checked tensor as a flat array.
func appendElements(b []byte, t *Tensor) ([]byte, error) {
	b = append(b, '[')
	if t.Type == Bytes {
		elements, _ := Values[string](*t)
		for _, element := range elements {
			if !utf8.ValidString(element) {
				return nil, errors.New("an element is not UTF-8")
			}
			b = append(appendQuoted(b, element), ',')
		}
		return closeList(b, ']'), nil
	}
	size := t.Type.Size()
	for data := t.Data; len(data) > 0; data = data[size:] {
		var word [8]byte
		copy(word[:], data[:size])
		switch bits, unused := binary.LittleEndian.Uint64(word[:]), 64-8*size; t.Type {
		case Bool:
			b = strconv.AppendBool(b, bits != 0)
		case Int8, Int16, Int32, Int64:
			b = strconv.AppendInt(b, int64(bits<<unused)>>unused, 10)
		case FP16:
			b = appendFloat(b, float64(Float16(bits).Float32()))
		case BF16:
			b = appendFloat(b, float64(BFloat16(bits).Float32()))
		case FP32:
			b = appendFloat(b, float64(math.Float32frombits(uint32(bits))))
		case FP64:
			b = appendFloat(b, math.Float64frombits(bits))
		default:
			b = strconv.AppendUint(b, bits, 10)
		}
		b = append(b, ',')
	}
	return closeList(b, ']'), nil
}

// decodeElements reads one value, or a flat array, as a vector.
func decodeElements(declared TensorMetadata, text json.RawMessage) (Tensor, error) {
	items := []json.RawMessage{text}
	if text[0] == '[' {
		if items = nil; json.Unmarshal(text, &items) != nil {
			return Tensor{}, errors.New("expected an array")
		}
	}
	t := Tensor{Name: declared.Name, Type: declared.Type, Shape: []int64{int64(len(items))}}
	for _, item := range items {
		if t.Type == Bytes {
			var element string
			if err := json.Unmarshal(item, &element); err != nil {
				return Tensor{}, err
			}
			t.Data = append(binary.LittleEndian.AppendUint32(t.Data, uint32(len(element))), element...)
			continue
		}
		bits, err := parseElement(t.Type, strings.Trim(string(item), `"`))
		if err != nil {
			return Tensor{}, err
		}
		t.Data = binary.LittleEndian.AppendUint64(t.Data, bits)[:len(t.Data)+t.Type.Size()]
	}
	return t, nil
}

func parseElement(kind DataType, text string) (bits uint64, _ error) {
	switch kind {
	case Bool:
		value, err := strconv.ParseBool(text)
		if value {
			bits = 1
		}
		return bits, err
	case Int8, Int16, Int32, Int64:
		n, err := strconv.ParseInt(text, 10, 8*kind.Size())
		return uint64(n), err
	case Uint8, Uint16, Uint32, Uint64:
		return strconv.ParseUint(text, 10, 8*kind.Size())
	}
	f, err := strconv.ParseFloat(text, 64)
	switch kind {
	case FP16:
		return uint64(ToFloat16(float32(f))), err
	case BF16:
		return uint64(ToBFloat16(float32(f))), err
	case FP32:
		return uint64(math.Float32bits(float32(f))), err
	default:
		return math.Float64bits(f), err
	}
}

// quoteNonFinite makes strings of NaN and Infinity, which servers send and encoding/json refuses.
func quoteNonFinite(text []byte) []byte {
	if !bytes.Contains(text, []byte("NaN")) && !bytes.Contains(text, []byte("Infinity")) {
		return text
	}
	return stringOrNonFinite().ReplaceAllFunc(text, func(token []byte) []byte {
		if token[0] == '"' {
			return token
		}
		return appendQuoted(nil, string(token))
	})
}

var stringOrNonFinite = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`"(?:[^"\\]|\\.)*"|NaN|-?Infinity`)
})
