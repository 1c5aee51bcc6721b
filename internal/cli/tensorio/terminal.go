package tensorio

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// An Escaper makes a model's text safe for a terminal, piece by piece. Its escapes are JSON's, so
// JSON keeps its meaning. Tabs, line breaks, wide spaces and joiners are text, and stay.
type Escaper struct {
	held string // the start of a character that the next piece may complete
}

// Next returns what can be shown so far.
func (e *Escaper) Next(piece string) string {
	var out strings.Builder
	for e.held += piece; utf8.FullRuneInString(e.held); {
		r, size := utf8.DecodeRuneInString(e.held)
		if r != '\n' && r != '\t' && unicode.In(r, unicode.Cc, unicode.Bidi_Control) {
			fmt.Fprintf(&out, `\u%04x`, r)
		} else {
			out.WriteRune(r)
		}
		e.held = e.held[size:]
	}
	return out.String()
}

// Rest returns a mark for a character that was never completed, if there is one.
func (e *Escaper) Rest() string { return strings.ToValidUTF8(e.held, "\ufffd") }
