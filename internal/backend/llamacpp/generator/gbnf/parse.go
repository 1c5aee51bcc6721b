package gbnf

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

const (
	maxSymbols = 1 << 20
	maxDepth   = 4096
)

// A syntaxError unwinds the parser, as a panic that Parse recovers.
type syntaxError struct{ error }

type parser struct {
	*Grammar
	source string
	at     int
	names  map[string]int32
	// current is the name of the rule that is being read.
	current string
	// pending counts the symbols of alternatives that are not yet in the grammar.
	pending int
	lookup  func(text string) (int32, bool)
}

// Parse reads a grammar that starts at the rule root. lookup, which may be nil, finds the
// token that a grammar names by its text, such as <think>.
func Parse(source string, lookup func(text string) (int32, bool)) (g *Grammar, err error) {
	defer func() {
		if r := recover(); r != nil {
			failure, ok := r.(syntaxError)
			if !ok {
				panic(r)
			}
			g, err = nil, failure.error
		}
	}()
	p := &parser{Grammar: new(Grammar), source: source, names: map[string]int32{}, lookup: lookup}
	p.root = p.named("root")
	for p.skip(true); p.at < len(source); p.skip(true) {
		p.definition()
	}
	if err := p.checkRules(); err != nil {
		return nil, err
	}
	p.classify()
	return p.Grammar, nil
}

func (p *parser) fail(format string, args ...any) {
	line := 1 + strings.Count(p.source[:p.at], "\n")
	panic(syntaxError{fmt.Errorf("line %d, before %.20q: %s", line, p.source[p.at:], fmt.Sprintf(format, args...))})
}

func (p *parser) take(text string) bool {
	found := strings.HasPrefix(p.source[p.at:], text)
	if found {
		p.at += len(text)
	}
	return found
}

func (p *parser) expect(text string) {
	if !p.take(text) {
		p.fail("expected %s", text)
	}
}

func (p *parser) takeWhile(wanted func(c byte) bool) string {
	start := p.at
	for p.at < len(p.source) && wanted(p.source[p.at]) {
		p.at++
	}
	return p.source[start:p.at]
}

func isNewline(c byte) bool { return c == '\n' || c == '\r' }
func isDigit(c byte) bool   { return '0' <= c && c <= '9' }
func inName(c byte) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || isDigit(c) || c == '-' || c == '_'
}

// skip passes spaces and comments.
func (p *parser) skip(newlines bool) {
	for {
		p.takeWhile(func(c byte) bool { return c == ' ' || c == '\t' || newlines && isNewline(c) })
		if !p.take("#") {
			return
		}
		p.takeWhile(func(c byte) bool { return !isNewline(c) })
	}
}

func (p *parser) number() int {
	n, err := strconv.Atoi(p.takeWhile(isDigit))
	if err != nil || n > largest {
		p.fail("expected a number up to %d", largest)
	}
	return n
}

func (p *parser) newRule(name string) int32 {
	p.rules = append(p.rules, rule{name: name})
	return int32(len(p.rules) - 1)
}

func (p *parser) named(name string) int32 {
	if _, ok := p.names[name]; !ok {
		p.names[name] = p.newRule(name)
	}
	return p.names[name]
}

func (p *parser) reserve(symbols int) {
	if len(p.symbols)+p.pending+symbols > maxSymbols {
		p.fail("the grammar expands to over %d symbols", maxSymbols)
	}
}

func (p *parser) addAlternative(to int32, symbols ...symbol) {
	p.reserve(len(symbols) + 1)
	p.rules[to].starts = append(p.rules[to].starts, int32(len(p.symbols)))
	p.symbols = append(append(p.symbols, symbols...), symbol{kind: end})
}

func (p *parser) definition() {
	if p.current = p.takeWhile(inName); p.current == "" {
		p.fail("expected a rule's name")
	}
	p.skip(false)
	p.expect("::=")
	index := p.named(p.current)
	p.rules[index].starts = nil // a later definition wins
	p.alternatives(index, 0)
	if p.at < len(p.source) && !isNewline(p.source[p.at]) {
		p.fail("expected the end of the line")
	}
}

// alternatives stops at the end of the line, unless it is within parentheses or a bar is next.
func (p *parser) alternatives(to int32, depth int) {
	if depth > maxDepth {
		p.fail("parentheses are nested too deeply")
	}
	for {
		p.skip(true)
		var symbols []symbol
		for item, ok := p.item(depth); ok; item, ok = p.item(depth) {
			item = p.repetitions(item, depth > 0)
			p.reserve(len(item))
			symbols, p.pending = append(symbols, item...), p.pending+len(item)
		}
		p.pending -= len(symbols)
		p.addAlternative(to, symbols...)
		before := p.at
		if p.skip(true); !p.take("|") {
			p.at = before
			return
		}
	}
}

func (p *parser) item(depth int) ([]symbol, bool) {
	switch {
	case p.take(`"`):
		return p.literal(), true
	case p.take("["):
		return []symbol{p.class()}, true
	case p.take("."):
		return []symbol{p.terminal(character, nil, true)}, true
	case p.take("<"):
		return []symbol{p.tokens(false)}, true
	case p.take("!<"):
		return []symbol{p.tokens(true)}, true
	case p.take("("):
		group := p.newRule(p.current)
		p.alternatives(group, depth+1)
		p.expect(")")
		return []symbol{{reference, group}}, true
	}
	if name := p.takeWhile(inName); name != "" {
		return []symbol{{reference, p.named(name)}}, true
	}
	return nil, false
}

const unbounded = -1

func (p *parser) repetitions(item []symbol, newlines bool) []symbol {
	for {
		switch p.skip(newlines); {
		case p.take("*"):
			item = p.repeat(item, 0, unbounded)
		case p.take("+"):
			item = p.repeat(item, 1, unbounded)
		case p.take("?"):
			item = p.repeat(item, 0, 1)
		case p.take("{"):
			least, most := p.counts(newlines)
			item = p.repeat(item, least, most)
		default:
			return item
		}
	}
}

func (p *parser) counts(newlines bool) (least, most int) {
	p.skip(newlines)
	least = p.number()
	if p.skip(newlines); !p.take(",") {
		p.expect("}")
		return least, least
	}
	if p.skip(newlines); p.take("}") {
		return least, unbounded
	}
	if most = p.number(); most < least {
		p.fail("a repetition's maximum is below its minimum")
	}
	p.skip(newlines)
	p.expect("}")
	return least, most
}

func (p *parser) repeat(item []symbol, least, most int) []symbol {
	p.reserve(max(1, len(item)) * max(least, most))
	var rest []symbol
	optional := func(index int32) {
		p.addAlternative(index, slices.Concat(item, rest)...)
		p.addAlternative(index)
		rest = []symbol{{reference, index}}
	}
	if most == unbounded {
		loop := p.newRule(p.current)
		p.rules[loop].loop, rest = true, []symbol{{reference, loop}}
		optional(loop)
	}
	for range most - least {
		optional(p.newRule(p.current))
	}
	return append(slices.Repeat(item, least), rest...)
}
