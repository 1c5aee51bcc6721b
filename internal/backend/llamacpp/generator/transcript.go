package generator

import (
	"bytes"
	"unicode/utf8"
)

// A transcript turns the pieces of tokens into text that can be sent: whole characters,
// with nothing that may yet prove to begin a stop string.
type transcript struct {
	stops       []string
	includeStop bool
	// partial is the start of a character.
	partial []byte
	// text is valid UTF-8. Its first sent bytes are kept only to find stop strings in.
	text []byte
	sent int
}

// add reports whether the piece completed a stop string, in which case the text ends there.
func (t *transcript) add(piece string, mayStop bool) bool {
	before := len(t.text)
	t.partial = append(t.partial, piece...)
	for utf8.FullRune(t.partial) {
		r, size := utf8.DecodeRune(t.partial)
		t.text, t.partial = utf8.AppendRune(t.text, r), t.partial[size:]
	}
	if !mayStop {
		return false
	}
	first, end := -1, 0
	for _, stop := range t.stops {
		from := max(0, before-len(stop)+1)
		if i := bytes.Index(t.text[from:], []byte(stop)); i >= 0 && (first < 0 || from+i < first) {
			first, end = from+i, from+i+len(stop)
		}
	}
	if first < 0 {
		return false
	}
	if !t.includeStop {
		end = first
	}
	t.text, t.partial = t.text[:end], nil
	return true
}

// take borrows the text that has become certain, until the next add. At the last, all has.
func (t *transcript) take(last bool) []byte {
	if last && len(t.partial) > 0 {
		t.text = utf8.AppendRune(t.text, utf8.RuneError)
	}
	doubt := len(t.text)
	if !last {
		doubt = t.firstInDoubt()
	}
	end := doubt
	if t.includeStop {
		end = len(t.text)
	}
	certain := t.text[t.sent:end]
	t.text, t.sent = t.text[doubt:], end-doubt
	return certain
}

// firstInDoubt is where the longest ending of the text starts that begins a stop string.
func (t *transcript) firstInDoubt() int {
	first := len(t.text)
	for _, stop := range t.stops {
		for i := max(0, len(t.text)-len(stop)+1); i < first; i++ {
			if ending := t.text[i:]; utf8.RuneStart(ending[0]) && stop[:len(ending)] == string(ending) {
				first = i
			}
		}
	}
	return first
}
