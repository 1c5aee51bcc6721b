package grammar

import (
	"cmp"
	"slices"
	"strings"

	"neso/internal/infer"
	"neso/internal/llm/jsontree"
)

// enclose has one place for each space, as two in a row would double the matcher's stacks.
func (b *builder) enclose(brackets, content string, optional bool) string {
	space := b.primitive("space")
	if content += " " + space; optional {
		content = "(" + content + ")?"
	}
	return quote(brackets[:1]) + " " + space + " " + content + " " + quote(brackets[1:])
}

func (b *builder) member(name, value string) string {
	return quote(jsontree.Format(name)) + " " + b.primitive("colon") + " " + value
}

func (b *builder) array(all []*schema) string {
	size := narrowest(all, func(s *schema) count { return s.size })
	if !size.has(size.least) {
		return never
	} else if size.most == 0 {
		return `"[]"`
	}
	item := func(position int) string {
		var schemas []*schema
		for _, s := range all {
			if schemas = append(schemas, s.items); position < len(s.prefix) {
				schemas[len(schemas)-1] = s.prefix[position]
			}
		}
		return b.value(schemas...)
	}
	// Items up to listed are written one by one, from the last, and the rest as a run.
	listed := 1
	for _, s := range all {
		listed = max(listed, len(s.prefix))
	}
	run := count{max(0, size.least-listed), unbounded}
	if size.most != unbounded {
		listed = min(listed, size.most)
		run.most = size.most - listed
	}
	comma := b.primitive("comma")
	rest := "(" + comma + " " + item(listed) + ")" + counts(run.least, run.most)
	for position := listed - 1; position > 0; position-- {
		if rest = b.rule(comma + " " + item(position) + " " + rest); position >= size.least {
			rest += "?"
		}
	}
	return b.enclose("[]", item(0)+" "+rest, size.least == 0)
}

// A shape is the properties of an object that several schemas describe.
type shape struct {
	names              []string
	declared, required map[string]bool
	// open allows other properties. A schema that lists some must ask for others to get them.
	open bool
}

func (b *builder) shapeOf(all []*schema) shape {
	o := shape{declared: map[string]bool{}, required: map[string]bool{}}
	declare := func(names []string) {
		for _, name := range names {
			if b.spend(1 + len(all)); !o.declared[name] {
				o.names, o.declared[name] = append(o.names, name), true
			}
		}
	}
	lists, asks, forbids := false, false, false
	for _, s := range all {
		declare(s.names)
		lists, asks = lists || s.properties != nil, asks || s.additional != nil
		forbids = forbids || s.additional != nil && s.additional.types == 0
	}
	for _, s := range all {
		declare(s.required)
		for _, name := range s.required {
			o.required[name] = true
		}
	}
	o.open = !forbids && (asks || !lists)
	return o
}

func (s *schema) property(name string) *schema { return cmp.Or(s.properties[name], s.additional) }

func propertyOf(all []*schema, name string) (schemas []*schema) {
	for _, s := range all {
		schemas = append(schemas, s.property(name))
	}
	return schemas
}

func (b *builder) object(all []*schema) string {
	o, comma := b.shapeOf(all), b.primitive("comma")
	members := narrowest(all, func(s *schema) count { return s.members })
	extras := anyCount
	for _, s := range all {
		switch {
		case s.keys != nil && len(o.names) > 0 && (s.keys.hinted != 0 || s.keys.all != nil || s.keys.types&texts == 0):
			refuse("'propertyNames' at %s cannot be enforced beside named properties; remove it", infer.Quote(s.path))
		case s.members.least > max(1, len(o.required)): // a grammar cannot keep keys distinct
			refuse("'minProperties' at %s cannot be enforced; list the properties as required", infer.Quote(s.path))
		case s.members.most != unbounded && s.members.most < len(o.names):
			refuse("'maxProperties' at %s cannot be enforced under the number of named properties; remove it", infer.Quote(s.path))
		}
	}
	if members.most != unbounded {
		extras.most = members.most - len(o.names) - 1
	}

	// next lists the ways to write one more member and all after it, from the last property back.
	var next []string
	if o.open && members.has(len(o.names)+1) {
		extra := b.rule(b.extraMember(all, o.names))
		next = []string{extra + " (" + comma + " " + extra + ")" + counts(0, extras.most)}
	}
	mayEnd := true
	for _, name := range slices.Backward(o.names) {
		after := comma + " " + b.rule(next...)
		if mayEnd {
			after = "(" + after + ")?"
		}
		if o.required[name] {
			next, mayEnd = nil, false
		} else if len(next) == 16 { // neither a long chain of rules nor the square of their number
			next = []string{b.rule(next...)}
		}
		next = slices.Insert(next, 0, b.rule(b.member(name, b.value(propertyOf(all, name)...))+" "+after))
	}
	return b.enclose("{}", b.rule(next...), mayEnd && members.least == 0)
}

func (b *builder) extraMember(all []*schema, taken []string) string {
	var keys, values []*schema
	for _, s := range all {
		keys, values = append(keys, s.keys), append(values, s.additional)
	}
	key := b.conjunction(b.flatten(nil, keys...), texts)
	if len(taken) > 0 {
		key = b.stringIn(b.except(taken))
	}
	return strings.Join([]string{key, b.primitive("colon"), b.value(values...)}, " ")
}
