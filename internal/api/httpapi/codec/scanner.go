// Package codec reads and writes the bodies of KServe v2 inference calls: JSON,
// JSON followed by binary tensors, and raw bytes.
//
// It is written by hand because it sets the server's speed on small models. It
// never recurses, and sizes memory by the bytes that came, not by their claims.
package codec

import (
	"bytes"
	"fmt"
	"unicode/utf8"

	"neso/internal/infer"
)

// MaxDepth bounds the nesting of a tensor's data, and of a value that is skipped.
const MaxDepth = 100

// A scanner reads JSON, with NaN and Infinity as numbers. It keeps the first
// error and jumps to the end of the text, so every loop ends and callers need
// check only once.
type scanner struct {
	text    []byte
	pos     int
	err     error
	errPos  int     // where pos was when err was set
	scratch []byte  // the last string read, if it had escapes
	window  *window // nil if text is all there is
}

func (s *scanner) fail(format string, args ...any) {
	s.failWith(infer.Invalidf(format, args...))
}

func (s *scanner) failWith(err error) {
	if s.err == nil {
		s.err, s.errPos = err, s.pos
	}
	s.pos = len(s.text)
}

// expected fails with what should have come next and what did.
func (s *scanner) expected(what string) {
	if s.err == nil {
		s.fail("expected %s at byte %d of the JSON, got %s", what, s.offset(), s.upcoming())
	}
}

// upcoming quotes the start of the unread text.
func (s *scanner) upcoming() string {
	const limit = 32
	rest := s.text[s.pos:]
	if len(rest) == 0 {
		return "the end of the text"
	}
	rest = rest[:min(len(rest), limit)]
	if end := bytes.IndexAny(rest[1:], ",]}\r\n"); end >= 0 {
		rest = rest[:end+1]
	}
	// Quote would put a backslash before each of JSON's own quotation marks.
	if utf8.Valid(rest) && !bytes.ContainsFunc(rest, func(r rune) bool { return r < ' ' || r > '~' }) {
		return "'" + string(rest) + "'"
	}
	return infer.Quote(string(rest))
}

// peek skips white space and returns the next byte, or 0 at the end.
func (s *scanner) peek() byte {
	for ; s.pos < len(s.text); s.pos++ {
		if c := s.text[s.pos]; c > ' ' || (c != ' ' && c != '\n' && c != '\t' && c != '\r') {
			return c
		}
	}
	return 0
}

// take consumes c if it is next.
func (s *scanner) take(c byte) bool {
	if s.peek() != c {
		return false
	}
	s.pos++
	return true
}

// word consumes a literal such as null if it is next.
func (s *scanner) word(literal string) bool {
	if s.peek() != literal[0] || len(s.text)-s.pos < len(literal) || string(s.text[s.pos:s.pos+len(literal)]) != literal {
		return false
	}
	s.pos += len(literal)
	return true
}

// object enters an object, and reports whether it has a first member.
func (s *scanner) object(what string) bool {
	if !s.take('{') {
		s.expected(what)
		return false
	}
	return !s.take('}')
}

// array enters an array, and reports whether it has a first element.
func (s *scanner) array(what string) bool {
	if !s.take('[') {
		s.expected(what)
		return false
	}
	return !s.take(']')
}

// more reports whether another item follows, or else leaves the object or array.
func (s *scanner) more(closer byte) bool {
	if s.take(',') {
		if s.pos == len(s.text) && s.window != nil {
			s.refill()
		}
		return true
	}
	if !s.take(closer) {
		s.expected("',' or '" + string(closer) + "'")
	}
	return false
}

// key reads a member's name and its colon. The result lasts until the next string.
func (s *scanner) key() []byte {
	key := s.str("a key in double quotes")
	if !s.take(':') {
		s.expected("':'")
	}
	return key
}

// once refuses the second appearance of a key.
func (s *scanner) once(seen *bool, key string) {
	if *seen {
		s.fail("'%s' appears twice", key)
	}
	*seen = true
}

func (s *scanner) boolean(what string) bool {
	if s.word("true") {
		return true
	}
	if !s.word("false") {
		s.expected(what)
	}
	return false
}

// skip passes over one value, checking its syntax.
func (s *scanner) skip() {
	var closers [MaxDepth]byte
	depth := 0
	for s.err == nil {
		if closer, entered := s.skipOrEnter(); closer != 0 && depth == MaxDepth {
			s.tooDeep()
		} else if entered {
			closers[depth] = closer
			depth++
		} else {
			for depth > 0 && !s.more(closers[depth-1]) {
				depth--
			}
			if depth == 0 {
				return
			}
		}
		if closers[depth-1] == '}' {
			s.key()
		}
	}
}

// skipOrEnter passes over a scalar or an empty container, or enters any other.
// For a container it returns the byte that closes it.
func (s *scanner) skipOrEnter() (closer byte, entered bool) {
	const what = "a value"
	switch s.peek() {
	case '{':
		return '}', s.object(what)
	case '[':
		return ']', s.array(what)
	case '"':
		s.str(what)
	case 't', 'f':
		s.boolean(what)
	default:
		var n number
		if !s.word("null") && !s.number(&n) {
			s.expected(what)
		}
	}
	return 0, false
}

func (s *scanner) tooDeep() {
	s.fail("the JSON is nested more than %d deep at byte %d", MaxDepth, s.offset())
}

// within puts the place of an error before it, if there is one.
func (s *scanner) within(format string, args ...any) {
	if s.err != nil {
		s.err = fmt.Errorf("%s: %w", fmt.Sprintf(format, args...), s.err)
	}
}
