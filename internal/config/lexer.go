package config

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"neso/internal/infer"
	"neso/internal/lazy"
)

type tokenKind uint8

const (
	endToken    tokenKind = iota
	wordToken             // a name or a number
	stringToken           // text holds its value
	symbolToken
)

type token struct {
	span
	kind tokenKind
	text string
}

func (t token) is(symbol string) bool { return t.kind == symbolToken && t.text == symbol }

func (t token) String() string {
	switch t.kind {
	case endToken:
		return "the end of the file"
	case stringToken:
		return "the string " + infer.Quote(t.text)
	default:
		return infer.Quote(t.text)
	}
}

const curlyQuotes = "“”„‘’«»"

var (
	// A sign belongs to a word only in a number's exponent.
	wordPattern        = lazy.Regexp(`^(?:[0-9.]+[eE][+-]\w*|[\w.]+)`)
	placeholderPattern = lazy.Regexp(`^(?:\$\{[^}\n]*\}|\$\w+|\{\{[ .\w|-]+\}\}|\{%[^\n]*%\})`)
	escapePattern      = lazy.Regexp(`^\\(?:[abfnrtv\\?'"]|[0-7]{1,3}|[xX][[:xdigit:]]{1,2}|u[dD][89abAB][[:xdigit:]]{2}\\u[dD][c-fC-F][[:xdigit:]]{2}|u[[:xdigit:]]{4}|U00[01][[:xdigit:]]{5})`)
)

// scan returns the first token at or after an offset.
func (s *source) scan(offset int) (token, error) {
	offset = s.skipBlank(offset)
	rest := s.text[offset:]
	if rest == "" {
		return token{span: span{offset, offset}}, nil
	}
	if word := wordPattern().FindString(rest); word != "" {
		return token{span{offset, offset + len(word)}, wordToken, word}, nil
	}
	if placeholder := placeholderPattern().FindString(rest); placeholder != "" {
		return token{}, s.errorAt(offset, "%s is a template's placeholder; fill in its value", infer.Quote(placeholder))
	}
	r, size := utf8.DecodeRuneInString(rest)
	here := span{offset, offset + size}
	switch {
	case r == '"' || r == '\'':
		return s.scanString(offset)
	case strings.HasPrefix(rest, "<<<<<<< "), strings.HasPrefix(rest, "======="), strings.HasPrefix(rest, ">>>>>>> "):
		return token{}, s.errorAt(offset, "this is the mark of a merge conflict; resolve it")
	case strings.ContainsRune("{}<>[]():,;-=", r):
		return token{here, symbolToken, string(r)}, nil
	case strings.HasPrefix(rest, "//"), strings.HasPrefix(rest, "/*"):
		return token{}, s.fixAt(span{offset, offset + 2}, "#", "a comment begins with '#', on each of its lines")
	case strings.ContainsRune(curlyQuotes, r):
		return token{}, s.curlyQuoteError(offset)
	case strings.ContainsRune("−–—‐", r):
		return token{}, s.fixAt(here, "-", "%q is not a minus sign", r)
	case r == '+':
		return token{}, s.fixAt(here, "", "a number takes no '+'")
	case r == utf8.RuneError || unicode.IsControl(r):
		return token{}, s.errorAt(offset, "unexpected byte 0x%02x; save the configuration as UTF-8 text", rest[0])
	default:
		return token{}, s.errorAt(offset, "unexpected character %q", r)
	}
}

// skipBlank skips comments and spaces, with the invisible ones that come with
// text copied from a web page.
func (s *source) skipBlank(offset int) int {
	for {
		rest := strings.TrimLeftFunc(s.text[offset:], func(r rune) bool {
			return unicode.IsSpace(r) || r == '\u200b' || r == '\ufeff'
		})
		if !strings.HasPrefix(rest, "#") {
			return len(s.text) - len(rest)
		}
		_, rest, _ = strings.Cut(rest, "\n")
		offset = len(s.text) - len(rest)
	}
}

func (s *source) scanString(start int) (token, error) {
	var value []byte
	i := start + 1
	for i < len(s.text) && s.text[i] != '\n' {
		switch s.text[i] {
		case s.text[start]:
			return token{span{start, i + 1}, stringToken, string(value)}, nil
		case '\\':
			escape := escapePattern().FindString(s.text[i:])
			if escape == "" {
				return token{}, s.fixAt(span{i, i + 1}, `\\`, "a backslash in a string must be doubled")
			}
			value = appendUnescaped(value, escape[1:])
			i += len(escape)
		default:
			value = append(value, s.text[i])
			i++
		}
	}
	if strings.ContainsAny(s.text[start:i], curlyQuotes) {
		return token{}, s.curlyQuoteError(start)
	}
	return token{}, s.fixAt(span{i, i}, s.text[start:start+1], "the string has no closing quote")
}

// appendUnescaped decodes a match of escapePattern, less its backslash.
func appendUnescaped(value []byte, escape string) []byte {
	number := func(digits string, base int) rune {
		n, _ := strconv.ParseInt(digits, base, 32)
		return rune(n)
	}
	switch c := escape[0]; {
	case c >= '0' && c <= '7':
		return append(value, byte(number(escape, 8)))
	case c == 'x' || c == 'X':
		return append(value, byte(number(escape[1:], 16)))
	case c == 'u' || c == 'U':
		if high, low, isPair := strings.Cut(escape[1:], `\u`); isPair {
			return utf8.AppendRune(value, utf16.DecodeRune(number(high, 16), number(low, 16)))
		}
		if r := number(escape[1:], 16); utf8.ValidRune(r) {
			return utf8.AppendRune(value, r)
		}
		// Half a surrogate pair must fail as bad UTF-8, not pass as U+FFFD.
		return append(value, 0xff)
	default:
		return append(value, "\a\b\f\n\r\t\v\\?'\""[strings.IndexByte(`abfnrtv\?'"`, c)])
	}
}

func (s *source) curlyQuoteError(offset int) error {
	line, _, _ := strings.Cut(s.text[offset:], "\n")
	straight := strings.Map(func(r rune) rune {
		if strings.ContainsRune(curlyQuotes, r) {
			return '"'
		}
		return r
	}, line)
	return s.fixAt(span{offset, offset + len(line)}, straight, "a string needs straight quotes, not curly ones")
}
