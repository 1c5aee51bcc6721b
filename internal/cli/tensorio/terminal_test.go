package tensorio

import (
	"strings"
	"testing"
)

func TestEscaper(t *testing.T) {
	for pieces, want := range map[string]string{
		"a\tb\n\u3000\u200d\u00a0": "a\tb\n\u3000\u200d\u00a0",
		"\x1b[2J\r\x7f\u202e":      `\u001b[2J\u000d\u007f\u202e`,
		"caf\xc3|\xa9":             "café",
		"\xc2|\x9b2J":              `\u009b2J`,
		"\x9b2J\xe2\x82":           "\ufffd2J\ufffd",
	} {
		var e Escaper
		var got strings.Builder
		for piece := range strings.SplitSeq(pieces, "|") {
			got.WriteString(e.Next(piece))
		}
		if got.WriteString(e.Rest()); got.String() != want {
			t.Errorf("%q: got %q, want %q", pieces, got.String(), want)
		}
	}
}
