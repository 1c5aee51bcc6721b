package grammar

import (
	"encoding/json"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"neso/internal/infer"
	"neso/internal/llm/jsontree"
)

func (b *builder) constant(value any) string {
	var parts []string
	brackets := "[]"
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			parts = append(parts, b.constant(item))
		}
	case *jsontree.Object:
		brackets = "{}"
		for key, item := range value.All() {
			parts = append(parts, b.member(key, b.constant(item)))
		}
	default:
		text := quote(jsontree.Format(value))
		b.spend(1 + len(text)/8)
		return text
	}
	if parts == nil {
		return quote(brackets)
	}
	return b.rule(b.enclose(brackets, strings.Join(parts, " "+b.primitive("comma")+" "), false))
}

func kindOf(value any) kinds {
	switch value := value.(type) {
	case *jsontree.Object:
		return objects
	case []any:
		return arrays
	case string:
		return texts
	case bool:
		return booleans
	case json.Number:
		if f, _ := value.Float64(); f != math.Trunc(f) {
			return fractions
		}
		return integers
	}
	return nulls
}

func (b *builder) equal(x, y any) bool {
	b.spend(1)
	switch x := x.(type) {
	case json.Number:
		y, ok := y.(json.Number)
		b.spend((len(x) + len(y)) / 8)
		left, _ := x.Float64()
		right, _ := y.Float64()
		return ok && left == right
	case []any:
		y, ok := y.([]any)
		return ok && slices.EqualFunc(x, y, b.equal)
	case *jsontree.Object:
		y, ok := y.(*jsontree.Object)
		for key, item := range x.All() {
			if !y.Has(key) || !b.equal(item, y.Get(key)) {
				return false
			}
		}
		return ok && x.Len() == y.Len()
	}
	return x == y
}

// admits validates a constant. It passes over anyOf and oneOf.
func (b *builder) admits(all []*schema, value any) bool {
	for _, s := range all {
		kind := kindOf(value)
		if b.spend(1); s.types&kind == 0 || s.enumerated && !slices.ContainsFunc(s.values, func(v any) bool { return b.equal(v, value) }) {
			return false
		}
		if s.hinted&kind&(objects|arrays) != 0 {
			refuse("'enum' or 'const' cannot be enforced for an object or array together with the keywords at %s; keep one or the other", infer.Quote(s.path))
		}
		switch value := value.(type) {
		case string:
			b.spend((1 + len(value)/8) * (1 + len(s.patterns)))
			if !s.length.has(utf8.RuneCountInString(value)) || slices.ContainsFunc(s.patterns, func(p pattern) bool { return !b.regex(p).matches(value) }) {
				return false
			}
		case json.Number:
			if b.spend(4 + len(value)/8); !s.admitsNumber(value) {
				return false
			}
		}
	}
	return true
}

func (s *schema) admitsNumber(value json.Number) bool {
	n, _ := value.Float64()
	for _, limit := range s.bounds {
		edge, _ := strconv.ParseFloat(limit.value, 64)
		if (n-edge)*float64(limit.direction) < 0 || n == edge && limit.exclusive {
			return false
		}
	}
	_, decimals, _ := strings.Cut(strconv.FormatFloat(n, 'f', -1, 64), ".")
	return (s.divisor == 0 || math.Mod(n, float64(s.divisor)) == 0) && (s.decimals == 0 || len(decimals) <= s.decimals)
}
