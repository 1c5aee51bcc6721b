package grammar

import (
	"fmt"
	"strconv"
	"strings"
)

// A rule is a choice among sequences. Groups become rules of their own.
type rule struct{ alternatives [][]item }

// An item is a rule, a literal or else a class, from least to most times.
type item struct {
	rule        *rule
	literal     string
	class       class
	least, most int
}

const (
	unbounded = -1
	// A matcher spells a repetition out, so long ones are counted in blocks.
	block     = 1000
	maxRepeat = block * block
)

func once(r *rule) item { return item{rule: r, least: 1, most: 1} }

// A parser reads what a builder or format wrote, which is well formed and ASCII.
type parser struct {
	rest   string
	rules  []*rule
	byName map[string]*rule
}

// parse returns the rules of a grammar, with root first.
func parse(source string) []*rule {
	p := &parser{rest: source, byName: map[string]*rule{}}
	p.lookUp("root")
	for p.rest != "" {
		r := p.lookUp(p.until(" "))
		p.take(" ::=")
		r.alternatives = p.alternatives("\n")
	}
	return p.rules
}

func (p *parser) lookUp(name string) *rule {
	if p.byName[name] == nil {
		p.byName[name] = p.group().rule
	}
	return p.byName[name]
}

func (p *parser) group(alternatives ...[]item) item {
	r := &rule{alternatives: alternatives}
	p.rules = append(p.rules, r)
	return once(r)
}

func (p *parser) take(prefix string) (found bool) {
	p.rest, found = strings.CutPrefix(p.rest, prefix)
	return found
}

func (p *parser) until(ends string) (text string) {
	size := strings.IndexAny(p.rest, ends)
	if size <= 0 {
		panic(fmt.Sprintf("grammar: wrote %.40q, which is not GBNF", p.rest))
	}
	text, p.rest = p.rest[:size], p.rest[size:]
	return text
}

func (p *parser) alternatives(end string) (all [][]item) {
	for items := []item(nil); ; {
		switch {
		case p.take(" "), p.take(`""`):
		case p.take("|"):
			all, items = append(all, items), nil
		case p.take(end):
			return append(all, items)
		default:
			items = append(items, p.repeated(p.atom()))
		}
	}
}

func (p *parser) atom() item {
	it := once(nil)
	switch {
	case p.take("("):
		return p.group(p.alternatives(")")...)
	case p.take("["):
		it.class = p.class()
	case p.take(`"`):
		var text []rune
		for !p.take(`"`) {
			text = append(text, p.char())
		}
		it.literal = string(text)
	default:
		it.rule = p.lookUp(p.until(" \n)*?{"))
	}
	return it
}

func (p *parser) class() class {
	var spans []span
	for !p.take("]") {
		first := p.char()
		if spans = append(spans, span{first, first}); p.take("-") {
			spans[len(spans)-1].hi = p.char()
		}
	}
	return newClass(spans).within(writable)
}

func (p *parser) char() (r rune) {
	size := 1
	if r = rune(p.rest[0]); r == '\\' {
		r, size = rune(p.rest[1]), 2
		if kind := strings.IndexRune("xuU", r); kind >= 0 {
			size += 2 << kind
			code, _ := strconv.ParseInt(p.rest[2:size], 16, 32)
			r = rune(code)
		}
	}
	p.rest = p.rest[size:]
	return r
}

func (p *parser) repeated(it item) item {
	switch {
	case p.take("*"):
		return p.repeat(it, 0, unbounded)
	case p.take("?"):
		return p.repeat(it, 0, 1)
	case !p.take("{"):
		return it
	}
	least, _ := strconv.Atoi(p.until(",}"))
	most := least
	if p.take(",}") {
		return p.repeat(it, least, unbounded)
	} else if p.take(",") {
		most, _ = strconv.Atoi(p.until("}"))
	}
	p.take("}")
	return p.repeat(it, least, most)
}

// repeat returns it so many times, with no count over a block.
func (p *parser) repeat(it item, least, most int) item {
	times := func(it item, least, most int) item {
		it.least, it.most = least, most
		return it
	}
	if max(least, most) <= block {
		return times(it, least, most)
	}
	blocks := p.group([]item{times(it, block, block)})
	tail := times(it, 0, unbounded)
	if extra := most - least; most != unbounded && extra <= block {
		tail = times(it, 0, extra)
	} else if most != unbounded {
		whole := extra / block
		tail = p.group(
			[]item{times(blocks, 0, whole-1), times(it, 0, block-1)},
			[]item{times(blocks, whole, whole), times(it, 0, extra%block)})
	}
	return p.group([]item{times(blocks, least/block, least/block), times(it, least%block, least%block), tail})
}
