package config

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode/utf8"

	"google.golang.org/protobuf/reflect/protoreflect"

	"neso/internal/infer"
	"neso/internal/lazy"
)

// A badValue says why a field cannot take a value, and what was meant, if known.
type badValue struct{ cause, fix string }

var (
	integerPattern = lazy.Regexp(`^-?(?:0[xX][[:xdigit:]]+|0[0-7]*|[1-9][0-9]*)$`)
	floatPattern   = lazy.Regexp(`(?i)^(-?(?:(?:0|[1-9][0-9]*)(?:\.[0-9]*)?|\.[0-9]+)(?:e[+-]?[0-9]+)?)f?$`)
)

// parseScalar converts a value's text, without its quotes, to a field's type.
func parseScalar(fd protoreflect.FieldDescriptor, text string) (protoreflect.Value, *badValue) {
	var value protoreflect.Value
	var fix string
	switch fd.Kind() {
	case protoreflect.StringKind:
		if !utf8.ValidString(text) {
			return value, &badValue{cause: fmt.Sprintf("the value of '%s' is not UTF-8; save the configuration in that encoding", fd.Name())}
		}
		return protoreflect.ValueOfString(text), nil
	case protoreflect.EnumKind:
		return parseEnum(fd, text)
	case protoreflect.BoolKind:
		value, fix = parseBool(text)
	case protoreflect.FloatKind, protoreflect.DoubleKind:
		value = parseFloat(fd.Kind(), text)
	default:
		if value = parseInteger(fd.Kind(), text); !value.IsValid() {
			fix = integerMeant(fd, text)
		}
	}
	if !value.IsValid() {
		return value, &badValue{fmt.Sprintf("'%s' needs %s, found %s", fd.Name(), expectation(fd), infer.Quote(text)), fix}
	}
	return value, nil
}

func expectation(fd protoreflect.FieldDescriptor) string {
	switch fd.Kind() {
	case protoreflect.StringKind:
		return "a string"
	case protoreflect.EnumKind:
		return "one of " + strings.Join(enumNames(fd.Enum()), ", ")
	case protoreflect.BoolKind:
		return "true or false"
	case protoreflect.FloatKind, protoreflect.DoubleKind:
		return "a number"
	case protoreflect.Int32Kind:
		return "a 32-bit integer"
	case protoreflect.Uint32Kind:
		return "a 32-bit integer that is not negative"
	case protoreflect.Uint64Kind:
		return "an integer that is not negative"
	default:
		return "an integer"
	}
}

// parseInteger returns an invalid value if text is no integer of the kind.
func parseInteger(kind protoreflect.Kind, text string) protoreflect.Value {
	if !integerPattern().MatchString(text) {
		return protoreflect.Value{}
	}
	signed, signedErr := strconv.ParseInt(text, 0, 64)
	unsigned, unsignedErr := strconv.ParseUint(text, 0, 64)
	switch {
	case kind == protoreflect.Int32Kind && signedErr == nil && signed >= math.MinInt32 && signed <= math.MaxInt32:
		return protoreflect.ValueOfInt32(int32(signed))
	case kind == protoreflect.Int64Kind && signedErr == nil:
		return protoreflect.ValueOfInt64(signed)
	case kind == protoreflect.Uint32Kind && unsignedErr == nil && unsigned <= math.MaxUint32:
		return protoreflect.ValueOfUint32(uint32(unsigned))
	case kind == protoreflect.Uint64Kind && unsignedErr == nil:
		return protoreflect.ValueOfUint64(unsigned)
	default:
		return protoreflect.Value{}
	}
}

// integerMeant reads 8.0, 1e5, 100_000 and 08, and None or "batch" as a dimension.
func integerMeant(fd protoreflect.FieldDescriptor, text string) string {
	if (fd.Name() == "dims" || fd.Name() == "shape") && protoreflect.Name(text).IsValid() {
		return "-1"
	}
	f, err := strconv.ParseFloat(strings.ReplaceAll(text, "_", ""), 64)
	if plain := strconv.FormatFloat(f, 'f', -1, 64); err == nil && math.Abs(f) < 1<<53 && parseInteger(fd.Kind(), plain).IsValid() {
		return plain
	}
	return ""
}

func parseBool(text string) (value protoreflect.Value, fix string) {
	if n := parseInteger(protoreflect.Uint32Kind, text); n.IsValid() && n.Uint() <= 1 {
		return protoreflect.ValueOfBool(n.Uint() == 1), ""
	}
	switch text {
	case "true", "True", "t", "false", "False", "f":
		return protoreflect.ValueOfBool(text[0] == 't' || text[0] == 'T'), ""
	}
	switch strings.ToLower(text) {
	case "true", "yes", "on":
		fix = "true"
	case "false", "no", "off":
		fix = "false"
	}
	return value, fix
}

func parseFloat(kind protoreflect.Kind, text string) protoreflect.Value {
	switch word := strings.ToLower(strings.TrimPrefix(text, "-")); {
	case word == "nan":
		text = word
	case word == "inf" || word == "infinity":
	case floatPattern().MatchString(text):
		text = strings.TrimRight(text, "fF")
	default:
		return protoreflect.Value{}
	}
	// Too large a number is infinite, as in C++.
	f, err := strconv.ParseFloat(text, 64)
	switch {
	case err != nil && !errors.Is(err, strconv.ErrRange):
		return protoreflect.Value{}
	case kind == protoreflect.FloatKind:
		return protoreflect.ValueOfFloat32(float32(f))
	default:
		return protoreflect.ValueOfFloat64(f)
	}
}

func parseEnum(fd protoreflect.FieldDescriptor, text string) (protoreflect.Value, *badValue) {
	values := fd.Enum().Values()
	found := values.ByName(protoreflect.Name(text))
	if n := parseInteger(protoreflect.Int32Kind, text); n.IsValid() {
		found = values.ByNumber(protoreflect.EnumNumber(n.Int()))
	}
	if found != nil {
		return protoreflect.ValueOfEnum(found.Number()), nil
	}
	bad := &badValue{fmt.Sprintf("unknown %s %s", fd.Name(), infer.Quote(text)), enumMeant(fd.Enum(), text)}
	if bad.fix == "" {
		bad.cause += "; use " + expectation(fd)
	}
	return protoreflect.Value{}, bad
}
