package grammar

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"neso/internal/infer"
	"neso/internal/llm/jsontree"
)

// value writes a JSON value that satisfies all the schemas, of which any may be nil.
func (b *builder) value(all ...*schema) string { return b.conjunction(b.flatten(nil, all...), allKinds) }

// flatten returns flat and more, with all that more must also satisfy.
func (b *builder) flatten(flat []*schema, more ...*schema) []*schema {
	flat = slices.Clone(flat)
	var add func([]*schema)
	add = func(more []*schema) {
		for _, s := range more {
			if b.spend(1 + len(flat)); s != nil && !slices.Contains(flat, s) {
				flat = append(flat, s)
				add(s.all)
			}
		}
	}
	add(more)
	return flat
}

// conjunction names its rule before writing it, as that may refer to itself.
func (b *builder) conjunction(all []*schema, allowed kinds) string {
	key := fmt.Append(nil, "schemas ", allowed)
	for _, s := range all {
		key = strconv.AppendInt(append(key, ' '), int64(s.id), 10)
	}
	if name := b.named[string(key)]; name != "" {
		return name
	}
	b.spend(50)
	name := b.newName()
	b.named[string(key)] = name
	b.define(name, strings.Join(append(b.alternatives(all, allowed), never), " | "))
	return name
}

func typesOf(all []*schema) (types, hinted kinds) {
	types = allKinds
	for _, s := range all {
		types, hinted = types&s.types, hinted|s.hinted
	}
	return types, hinted
}

func (b *builder) alternatives(all []*schema, allowed kinds) (out []string) {
	if i := slices.IndexFunc(all, func(s *schema) bool { return s.branches != nil }); i >= 0 {
		choice, rest := all[i], slices.Delete(slices.Clone(all), i, i+1)
		for j, branch := range choice.branches {
			chosen := b.flatten(rest, branch)
			for k, other := range choice.branches {
				if !choice.exclusive {
					break
				} else if k != j && !b.excludes(chosen, other, 0) {
					refuse("'oneOf' at %s cannot be enforced, as a value may fit both branch %d and branch %d; use anyOf",
						infer.Quote(choice.path), j, k)
				}
			}
			out = append(out, b.conjunction(chosen, allowed))
		}
		return out
	}
	types, hinted := typesOf(all)
	if i := slices.IndexFunc(all, func(s *schema) bool { return s.enumerated }); i >= 0 {
		for _, value := range all[i].values {
			if kindOf(value)&allowed != 0 && b.admits(slices.Delete(slices.Clone(all), i, i+1), value) {
				out = append(out, b.constant(value))
			}
		}
		return out
	}
	if types &= allowed; types == allKinds && hinted != 0 {
		types = hinted // properties without a type mean an object
	} else if types == allKinds && !slices.ContainsFunc(all, func(s *schema) bool { return s.bounds != nil }) {
		return []string{b.primitive("value")}
	}
	if types&objects != 0 {
		out = append(out, b.object(all))
	}
	if types&arrays != 0 {
		out = append(out, b.array(all))
	}
	if types&texts != 0 {
		out = append(out, b.string(all, b.language(all)))
	}
	if types&numbers != 0 {
		out = append(out, b.number(all, types&fractions == 0))
	}
	if types&booleans != 0 {
		out = append(out, `"true"`, `"false"`)
	}
	if types&nulls != 0 {
		out = append(out, `"null"`)
	}
	return out
}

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
			b.spend(len(value) / 8)
			if !s.length.has(utf8.RuneCountInString(value)) || slices.ContainsFunc(s.languages, func(a automaton) bool { return !a.matches(value) }) {
				return false
			}
		case json.Number:
			if b.spend(len(value) / 8); !s.admitsNumber(value) {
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

// excludes reports whether no value that is written for all can be valid under other.
// It knows types, constants, and the properties that tell objects apart.
func (b *builder) excludes(all []*schema, other *schema, depth int) bool {
	const maxTagDepth = 3
	others := b.flatten(nil, other)
	types, hinted := typesOf(all)
	otherTypes, _ := typesOf(others)
	chooses := slices.ContainsFunc(all, func(s *schema) bool { return s.branches != nil })
	if i := slices.IndexFunc(all, func(s *schema) bool { return s.enumerated }); i >= 0 {
		return !slices.ContainsFunc(all[i].values, func(value any) bool { return b.admits(others, value) })
	}
	if types == allKinds && hinted != 0 && !chooses {
		types = hinted
	}
	if types &= otherTypes; types != objects || depth == maxTagDepth {
		return types == 0
	}
	ours := b.shapeOf(all)
	for _, s := range others {
		for _, name := range s.required {
			if b.spend(1); !chooses && !ours.open && !ours.declared[name] {
				return true
			}
		}
		for _, name := range ours.names {
			if b.spend(1); ours.required[name] && s.property(name) != nil &&
				b.excludes(b.flatten(nil, propertyOf(all, name)...), s.property(name), depth+1) {
				return true
			}
		}
	}
	return false
}
