package grammar

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"neso/internal/infer"
)

// A rule is a choice among sequences. Groups become rules of their own.
type rule struct {
	name         string // for a group, that of the rule around it
	alternatives [][]item
	defined      bool
	// nullable says that it can match no text.
	nullable bool
}

// An item is a rule, a literal or else a class, from least to most times.
type item struct {
	rule        *rule
	literal     string
	class       class
	least, most int
}

const (
	unbounded = -1
	// llama.cpp takes a bound over 2000 for none, so longer runs are counted in blocks.
	block      = 1000
	maxRepeat  = block * block
	maxNesting = 100
)

func once(r *rule) item { return item{rule: r, least: 1, most: 1} }

type parser struct {
	source, rest string
	rules        []*rule
	byName       map[string]*rule
	current      string
}

// parse returns the rules of a grammar, with root first.
func parse(source string) []*rule {
	if !utf8.ValidString(source) {
		refuse("it is not UTF-8")
	}
	p := &parser{source: source, rest: source, byName: map[string]*rule{}}
	p.lookUp("root")
	for p.skip(true); p.rest != ""; p.skip(true) {
		p.current = p.name()
		if p.skip(false); p.current == "" || !p.take("::=") {
			p.fail("expected a name and ::=")
		}
		r := p.lookUp(p.current)
		if r.defined {
			p.fail("%s is defined twice", infer.Quote(r.name))
		}
		p.skip(true)
		r.alternatives, r.defined = p.alternatives(0), true
		if p.rest != "" && p.rest[0] != '\n' && p.rest[0] != '\r' {
			p.fail("expected the end of the rule")
		}
	}
	for _, r := range p.rules {
		if !r.defined {
			refuse("the rule %s is not defined", infer.Quote(r.name))
		}
	}
	return p.rules
}

func (p *parser) fail(format string, args ...any) {
	line := 1 + strings.Count(p.source[:len(p.source)-len(p.rest)], "\n")
	refuse("line %d, at %s: %s", line, infer.Quote(p.rest[:min(20, len(p.rest))]), fmt.Sprintf(format, args...))
}

func (p *parser) lookUp(name string) *rule {
	if p.byName[name] == nil {
		p.byName[name] = &rule{name: name}
		p.rules = append(p.rules, p.byName[name])
	}
	return p.byName[name]
}

func (p *parser) group(alternatives ...[]item) item {
	p.rules = append(p.rules, &rule{name: p.current, alternatives: alternatives, defined: true})
	return once(p.rules[len(p.rules)-1])
}

func (p *parser) take(prefix string) (found bool) {
	p.rest, found = strings.CutPrefix(p.rest, prefix)
	return found
}

func (p *parser) takeWhile(is func(rune) bool) string {
	before := p.rest
	p.rest = strings.TrimLeftFunc(p.rest, is)
	return before[:len(before)-len(p.rest)]
}

func (p *parser) name() string {
	return p.takeWhile(func(r rune) bool {
		return r == '-' || r == '_' || r < utf8.RuneSelf && (unicode.IsLetter(r) || unicode.IsDigit(r))
	})
}

func (p *parser) skip(newlines bool) {
	for {
		p.takeWhile(func(r rune) bool { return r == ' ' || r == '\t' || newlines && (r == '\n' || r == '\r') })
		if !p.take("#") {
			return
		}
		p.takeWhile(func(r rune) bool { return r != '\n' && r != '\r' })
	}
}

func (p *parser) alternatives(depth int) (all [][]item) {
	if depth > maxNesting {
		p.fail("groups nest more than %d deep", maxNesting)
	}
	for {
		all = append(all, p.sequence(depth))
		end := p.rest
		if p.skip(true); !p.take("|") {
			p.rest = end
			return all
		}
		p.skip(true)
	}
}

func (p *parser) sequence(depth int) (items []item) {
	for ; ; p.skip(depth > 0) {
		next := once(nil)
		switch {
		case p.take(`"`):
			var text []rune
			for !p.take(`"`) {
				if text = append(text, p.char()); !writable.has(text[len(text)-1]) {
					p.fail("a model cannot write %U", text[len(text)-1])
				}
			}
			if next.literal = string(text); next.literal == "" {
				next = p.group(nil)
			}
		case p.take("["):
			next.class = p.class()
		case p.take("."):
			next.class = writable
		case p.take("("):
			p.skip(true)
			if next = p.group(p.alternatives(depth + 1)...); !p.take(")") {
				p.fail("expected )")
			}
		case strings.HasPrefix(p.rest, "<") || strings.HasPrefix(p.rest, "!"):
			p.fail("tokens are not supported; write their text in quotes")
		default:
			if least, most, ok := p.repetition(); ok && len(items) == 0 {
				p.fail("there is nothing to repeat")
			} else if ok {
				items[len(items)-1] = p.repeat(items[len(items)-1], least, most)
				continue
			}
			name := p.name()
			if name == "" {
				return items
			}
			next.rule = p.lookUp(name)
		}
		items = append(items, next)
	}
}

func (p *parser) class() class {
	negated := p.take("^")
	var spans []span
	for !p.take("]") {
		first := p.char()
		s := span{first, first}
		if !strings.HasPrefix(p.rest, "-]") && p.take("-") {
			if s.hi = p.char(); s.hi < s.lo {
				p.fail("the range runs backwards")
			}
		}
		spans = append(spans, s)
	}
	if negated {
		return newClass(spans).inverse().within(writable)
	}
	return newClass(spans).within(writable)
}

func (p *parser) char() rune {
	escaped := p.take(`\`)
	r, size := utf8.DecodeRuneInString(p.rest)
	if size == 0 {
		p.fail("a quote or bracket is not closed")
	}
	if p.rest = p.rest[size:]; !escaped || strings.ContainsRune(`\"[]-`, r) {
		return r
	}
	if i := strings.IndexRune("nrt", r); i >= 0 {
		return rune("\n\r\t"[i])
	}
	digits := map[rune]int{'x': 2, 'u': 4, 'U': 8}[r]
	code, err := strconv.ParseUint(p.rest[:min(digits, len(p.rest))], 16, 32)
	if err != nil || len(p.rest) < digits || code > unicode.MaxRune {
		p.fail("the escape is not valid")
	}
	p.rest = p.rest[digits:]
	return rune(code)
}

func (p *parser) repetition() (least, most int, ok bool) {
	switch {
	case p.take("*"):
		return 0, unbounded, true
	case p.take("+"):
		return 1, unbounded, true
	case p.take("?"):
		return 0, 1, true
	case !p.take("{"):
		return 0, 0, false
	}
	count := func() int {
		p.skip(false)
		digits := p.takeWhile(func(r rune) bool { return '0' <= r && r <= '9' })
		if p.skip(false); digits == "" {
			return unbounded
		}
		n, _ := strconv.Atoi(digits) // which saturates
		return n
	}
	least = count()
	if most = least; p.take(",") {
		most = count()
	}
	if least == unbounded || most != unbounded && most < least || max(least, most) > maxRepeat || !p.take("}") {
		p.fail("expected {m}, {m,} or {m,n}, with m <= n <= %d", maxRepeat)
	}
	return least, most, true
}

// repeat returns it so many times, with no count over a block.
func (p *parser) repeat(it item, least, most int) item {
	if it.least != 1 || it.most != 1 || it.literal != "" {
		it = p.group([]item{it})
	}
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
