package codec

import (
	"strconv"
	"unicode/utf16"
	"unicode/utf8"
)

// plain marks the bytes that stand for themselves in a JSON string and need no check.
var plain = func() (table [256]bool) {
	for c := ' '; c < utf8.RuneSelf; c++ {
		table[c] = c != '"' && c != '\\'
	}
	return table
}()

// str reads a string. The result lasts until the next one.
func (s *scanner) str(what string) []byte {
	if !s.take('"') {
		s.expected(what)
		return nil
	}
	text, start := s.text, s.pos
	end := start
	for end < len(text) && plain[text[end]] {
		end++
	}
	if end < len(text) && text[end] == '"' {
		s.pos = end + 1
		return text[start:end]
	}
	s.scratch = s.unescape(s.scratch[:0])
	return s.scratch
}

// unescape appends the rest of a string to dst, and passes its closing quote.
func (s *scanner) unescape(dst []byte) []byte {
	start := s.pos
	for s.pos < len(s.text) {
		switch c := s.text[s.pos]; {
		case plain[c]:
			s.pos++
		case c == '"':
			s.pos++
			return append(dst, s.text[start:s.pos-1]...)
		case c == '\\':
			dst = append(dst, s.text[start:s.pos]...)
			dst = utf8.AppendRune(dst, s.escape())
			start = s.pos
		case c < ' ':
			s.expected(`an escape such as \n in place of a control character`)
		default:
			r, size := utf8.DecodeRune(s.text[s.pos:])
			if r == utf8.RuneError && size == 1 {
				s.expected("UTF-8 (send other bytes as a binary tensor)")
				return dst
			}
			s.pos += size
		}
	}
	s.expected("a closing quote")
	return dst
}

var unescaped = [256]rune{'"': '"', '\\': '\\', '/': '/', 'b': '\b', 'f': '\f', 'n': '\n', 'r': '\r', 't': '\t'}

// escape reads the escape at the scanner's position.
func (s *scanner) escape() rune {
	const unitLength = len(`\u0000`)
	rest := s.text[s.pos:]
	if len(rest) > 1 && unescaped[rest[1]] != 0 {
		s.pos += 2
		return unescaped[rest[1]]
	}
	first, ok := codeUnit(rest)
	if !ok {
		s.expected(`an escape such as \\, \n or \u00e9`)
		return 0
	}
	if !utf16.IsSurrogate(first) {
		s.pos += unitLength
		return first
	}
	second, _ := codeUnit(rest[unitLength:])
	r := utf16.DecodeRune(first, second)
	if r == utf8.RuneError {
		s.expected("both halves of a surrogate pair")
		return 0
	}
	s.pos += 2 * unitLength
	return r
}

// codeUnit reads the \uXXXX that begins text.
func codeUnit(text []byte) (rune, bool) {
	if len(text) < 6 || text[0] != '\\' || text[1] != 'u' {
		return 0, false
	}
	unit, err := strconv.ParseUint(string(text[2:6]), 16, 16)
	return rune(unit), err == nil
}

// AppendString appends text as a JSON string. Bytes that are not UTF-8 become U+FFFD.
func AppendString[S string | []byte](dst []byte, text S) []byte {
	const hex = "0123456789abcdef"
	dst = append(dst, '"')
	start := 0
	for i := 0; i < len(text); {
		c := text[i]
		if plain[c] {
			i++
			continue
		}
		if c >= utf8.RuneSelf {
			if _, size := utf8.DecodeRuneInString(string(text[i:min(i+utf8.UTFMax, len(text))])); size > 1 {
				i += size
				continue
			}
		}
		dst = append(dst, text[start:i]...)
		switch {
		case c == '"' || c == '\\':
			dst = append(dst, '\\', c)
		case c == '\n':
			dst = append(dst, `\n`...)
		case c == '\t':
			dst = append(dst, `\t`...)
		case c < ' ':
			dst = append(dst, '\\', 'u', '0', '0', hex[c>>4], hex[c&0xf])
		default:
			dst = utf8.AppendRune(dst, utf8.RuneError)
		}
		i++
		start = i
	}
	return append(append(dst, text[start:]...), '"')
}

// Names turns bytes into strings, without allocating for those it saw lately.
// Unlike views of a reused buffer, the strings are safe to keep.
type Names struct {
	recent [32]string
}

// String returns name as a string.
func (n *Names) String(name []byte) string {
	const longest = 128
	if len(name) > longest {
		return string(name)
	}
	var hash uint
	for _, c := range name {
		hash = hash*33 + uint(c)
	}
	slot := &n.recent[hash%uint(len(n.recent))]
	if *slot != string(name) {
		*slot = string(name)
	}
	return *slot
}
