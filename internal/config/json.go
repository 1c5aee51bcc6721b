package config

import (
	"encoding/base64"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// AppendJSON appends a message as Triton prints one. Fields have their schema
// names and order. Scalars, lists and maps are printed even when empty, but
// messages and the members of a oneof only when set. Unlike in protojson, 64-bit
// integers are numbers.
func AppendJSON(dst []byte, m proto.Message) []byte {
	return appendMessage(dst, m.ProtoReflect())
}

func appendMessage(dst []byte, m protoreflect.Message) []byte {
	dst = append(dst, '{')
	fields := m.Descriptor().Fields()
	for i := range fields.Len() {
		fd := fields.Get(i)
		if fd.HasPresence() && !m.Has(fd) {
			continue
		}
		dst = append(appendString(appendSeparator(dst), fd.TextName()), ':')
		switch value := m.Get(fd); {
		case fd.IsMap():
			dst = appendMap(dst, fd, value.Map())
		case fd.IsList():
			dst = append(dst, '[')
			for j := range value.List().Len() {
				dst = appendValue(appendSeparator(dst), fd, value.List().Get(j))
			}
			dst = append(dst, ']')
		default:
			dst = appendValue(dst, fd, value)
		}
	}
	return append(dst, '}')
}

// appendSeparator adds a comma, unless an object or array has just begun.
func appendSeparator(dst []byte) []byte {
	if last := dst[len(dst)-1]; last == '{' || last == '[' {
		return dst
	}
	return append(dst, ',')
}

func appendMap(dst []byte, fd protoreflect.FieldDescriptor, entries protoreflect.Map) []byte {
	var keys []protoreflect.MapKey
	for key := range entries.Range {
		keys = append(keys, key)
	}
	slices.SortFunc(keys, func(a, b protoreflect.MapKey) int { return strings.Compare(a.String(), b.String()) })
	dst = append(dst, '{')
	for _, key := range keys {
		dst = append(appendString(appendSeparator(dst), key.String()), ':')
		dst = appendValue(dst, fd.MapValue(), entries.Get(key))
	}
	return append(dst, '}')
}

func appendValue(dst []byte, fd protoreflect.FieldDescriptor, value protoreflect.Value) []byte {
	switch v := value.Interface().(type) {
	case protoreflect.Message:
		return appendMessage(dst, v)
	case protoreflect.EnumNumber:
		if named := fd.Enum().Values().ByNumber(v); named != nil {
			return appendString(dst, string(named.Name()))
		}
		return strconv.AppendInt(dst, int64(v), 10)
	case string:
		return appendString(dst, v)
	case []byte:
		return appendString(dst, base64.StdEncoding.EncodeToString(v))
	case float32:
		return appendFloat(dst, float64(v), 32)
	case float64:
		return appendFloat(dst, v, 64)
	default:
		return fmt.Append(dst, v)
	}
}

func appendFloat(dst []byte, f float64, bits int) []byte {
	switch {
	case math.IsNaN(f):
		return append(dst, `"NaN"`...)
	case math.IsInf(f, 1):
		return append(dst, `"Infinity"`...)
	case math.IsInf(f, -1):
		return append(dst, `"-Infinity"`...)
	default:
		return strconv.AppendFloat(dst, f, 'g', -1, bits)
	}
}

func appendString(dst []byte, text string) []byte {
	dst = append(dst, '"')
	for _, r := range text {
		switch {
		case r == '"' || r == '\\':
			dst = append(dst, '\\', byte(r))
		case r < ' ':
			dst = fmt.Appendf(dst, `\u%04x`, r)
		default:
			dst = utf8.AppendRune(dst, r)
		}
	}
	return append(dst, '"')
}
