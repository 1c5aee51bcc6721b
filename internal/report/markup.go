package report

import (
	"bytes"
	"fmt"
	"html"
	"strings"
	"unicode"
)

// source is HTML written in this package. Constants convert to it and string variables do not, so
// the compiler keeps text from being written unescaped.
type source string

type markup struct{ out bytes.Buffer }

func (m *markup) raw(s source) { m.out.WriteString(string(s)) }

// printf escapes every argument that is a string.
func (m *markup) printf(format source, args ...any) {
	escaped := make([]any, len(args))
	for i, arg := range args {
		escaped[i] = arg
		if text, ok := arg.(string); ok {
			escaped[i] = escape(text)
		}
	}
	fmt.Fprintf(&m.out, string(format), escaped...)
}

// optional writes nothing if text is empty.
func (m *markup) optional(format source, text string) {
	if text != "" {
		m.printf(format, text)
	}
}

func (m *markup) blocks(blocks []Block) {
	for _, block := range blocks {
		if block != nil {
			block.render(m)
		}
	}
}

// enclose writes blocks between open and end, or nothing if the blocks come to nothing.
func (m *markup) enclose(open func(), blocks []Block, end source) {
	before := m.out.Len()
	open()
	opened := m.out.Len()
	m.blocks(blocks)
	if m.out.Len() == opened {
		m.out.Truncate(before)
		return
	}
	m.raw(end)
}

// escape also replaces invalid UTF-8, control characters, and the marks that would reorder the
// text around them.
func escape(text string) string {
	return html.EscapeString(strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && !unicode.IsSpace(r) || unicode.Is(unicode.Bidi_Control, r) {
			return unicode.ReplacementChar
		}
		return r
	}, text))
}
