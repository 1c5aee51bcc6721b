package grammar

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"neso/internal/infer"
)

// value writes a JSON value that satisfies all the schemas, of which any may be nil.
func (b *builder) value(all ...*schema) string {
	return b.conjunction(b.flatten(nil, all...), allKinds)
}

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
		rest := slices.Delete(slices.Clone(all), i, i+1)
		for _, value := range all[i].values {
			if kindOf(value)&allowed != 0 && b.admits(rest, value) {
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
		out = append(out, b.string(all))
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

// excludes reports whether no value that is written for all can be valid under other.
// It knows types, constants, and the properties that tell objects apart.
func (b *builder) excludes(all []*schema, other *schema, depth int) bool {
	const maxTagDepth = 3
	others := b.flatten(nil, other)
	types, hinted := typesOf(all)
	otherTypes, _ := typesOf(others)
	chooses := slices.ContainsFunc(all, func(s *schema) bool { return s.branches != nil })
	for _, sides := range [][2][]*schema{{all, others}, {others, all}} {
		if i := slices.IndexFunc(sides[0], func(s *schema) bool { return s.enumerated }); i >= 0 {
			return !slices.ContainsFunc(sides[0][i].values, func(value any) bool { return b.admits(sides[1], value) })
		}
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
