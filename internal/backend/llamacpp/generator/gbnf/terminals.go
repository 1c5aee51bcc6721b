package gbnf

import (
	"strconv"
	"strings"
	"unicode/utf8"
)

func (p *parser) terminal(k kind, spans []span, negated bool) symbol {
	p.sets = append(p.sets, newSet(spans, negated))
	return symbol{k, int32(len(p.sets) - 1)}
}

// literal, class and tokens are called after their opening marks.
func (p *parser) literal() (symbols []symbol) {
	for !p.take(`"`) {
		r := p.character()
		p.reserve(len(symbols))
		symbols = append(symbols, p.terminal(character, []span{{r, r}}, false))
	}
	return symbols
}

func (p *parser) class() symbol {
	negated := p.take("^")
	var spans []span
	for !p.take("]") {
		low := p.character()
		high := low
		if !strings.HasPrefix(p.source[p.at:], "-]") && p.take("-") {
			high = p.character()
		}
		spans = append(spans, p.span(low, high))
	}
	return p.terminal(character, spans, negated)
}

func (p *parser) span(low, high rune) span {
	if high < low {
		p.fail("a range ends before it begins")
	}
	return span{low, high}
}

// tokens reads ids, as in <[7]> and <[1-5,9]>, or a token's text, as in <think>.
func (p *parser) tokens(negated bool) symbol {
	p.hasTokens = true
	if !p.take("[") {
		text := "<" + p.takeWhile(func(c byte) bool { return c != '>' }) + ">"
		p.expect(">")
		if p.lookup != nil {
			if id, ok := p.lookup(text); ok {
				return p.terminal(token, []span{{id, id}}, negated)
			}
		}
		p.fail("%.40q is not one of the model's tokens", text)
	}
	var spans []span
	for more := true; more; more = p.take(",") {
		low := rune(p.number())
		high := low
		if p.take("-") {
			high = rune(p.number())
		}
		spans = append(spans, p.span(low, high))
	}
	p.expect("]>")
	return p.terminal(token, spans, negated)
}

func (p *parser) character() rune {
	escaped := p.take(`\`)
	r, size := utf8.DecodeRuneInString(p.source[p.at:])
	switch {
	case size == 0:
		p.fail("the grammar ends inside a string or a class")
	case r == utf8.RuneError && size == 1:
		p.fail("the grammar is not valid UTF-8")
	}
	if p.at += size; !escaped {
		return r
	}
	switch r {
	case 'x':
		return p.hex(2)
	case 'u':
		return p.hex(4)
	case 'U':
		return p.hex(8)
	case 't':
		return '\t'
	case 'r':
		return '\r'
	case 'n':
		return '\n'
	}
	if !strings.ContainsRune(`\"[]-^`, r) {
		p.fail("%q is not an escape", r)
	}
	return r
}

func (p *parser) hex(digits int) rune {
	code, err := strconv.ParseUint(p.source[p.at:min(p.at+digits, len(p.source))], 16, 32)
	if err != nil || p.at+digits > len(p.source) {
		p.fail("expected %d hexadecimal digits", digits)
	}
	p.at += digits
	return rune(min(code, largest))
}
