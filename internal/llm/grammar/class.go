package grammar

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// A span is the characters from lo to hi inclusive.
type span struct{ lo, hi rune }

// A class is spans in order, none of which touch.
type class []span

// writable is what a model can write: no surrogate, and no NUL, which ends a token's text.
var writable = class{{1, 0xd7ff}, {0xe000, unicode.MaxRune}}

func newClass(spans []span) (c class) {
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.lo, b.lo) })
	for _, s := range spans {
		if last := len(c) - 1; last >= 0 && s.lo <= c[last].hi+1 {
			c[last].hi = max(c[last].hi, s.hi)
		} else {
			c = append(c, s)
		}
	}
	return c
}

func (c class) has(r rune) bool {
	return slices.ContainsFunc(c, func(s span) bool { return s.lo <= r && r <= s.hi })
}

func (c class) within(few class) (out class) {
	for _, s := range c {
		for _, limit := range few {
			if both := (span{max(s.lo, limit.lo), min(s.hi, limit.hi)}); both.lo <= both.hi {
				out = append(out, both)
			}
		}
	}
	return out
}

// String is the class in GBNF.
func (c class) String() string {
	out := []byte{'['}
	for _, s := range c {
		if out = appendChar(out, s.lo); s.hi > s.lo {
			out = appendChar(append(out, '-'), s.hi)
		}
	}
	return string(append(out, ']'))
}

// quote writes a literal in GBNF.
func quote(text string) string {
	if !utf8.ValidString(text) || strings.Contains(text, "\x00") {
		refuse("it must be UTF-8 without NUL")
	}
	out := []byte{'"'}
	for _, r := range text {
		out = appendChar(out, r)
	}
	return string(append(out, '"'))
}

func appendChar(out []byte, r rune) []byte {
	switch {
	case r > 0xffff:
		return fmt.Appendf(out, `\U%08X`, r)
	case r > 0xff:
		return fmt.Appendf(out, `\u%04X`, r)
	case r < ' ' || r > '~' || r == '^':
		return fmt.Appendf(out, `\x%02X`, r)
	case strings.ContainsRune(`\"[]-`, r):
		return append(out, '\\', byte(r))
	}
	return append(out, byte(r))
}
