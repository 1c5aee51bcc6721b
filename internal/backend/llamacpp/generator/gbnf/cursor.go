package gbnf

import "unicode/utf8"

// A Cursor is where a text has got to. It may be copied.
type Cursor struct {
	state *state
	// The text ends in a character that lacks missing bytes of its size, and has these bits so far.
	bits          rune
	missing, size int8
}

// Complete reports whether the text may end here.
func (c Cursor) Complete() bool { return c.state.complete && c.missing == 0 }

// Finished reports whether the text must end here.
func (c Cursor) Finished() bool { return c.Complete() && len(c.state.stacks) == 0 }

// addByte reports whether the bytes so far begin a character in valid UTF-8.
func (c *Cursor) addByte(b byte) bool {
	switch {
	case c.missing > 0 && b&0xC0 == 0x80:
		c.bits, c.missing = c.bits<<6|rune(b&0x3F), c.missing-1
	case c.missing > 0 || b < 0xC0 || b >= 0xF8:
		return false
	case b < 0xE0:
		c.bits, c.missing, c.size = rune(b&0x1F), 1, 2
	case b < 0xF0:
		c.bits, c.missing, c.size = rune(b&0x0F), 2, 3
	default:
		c.bits, c.missing, c.size = rune(b&0x07), 3, 4
	}
	low, high := c.completions()
	return low <= high
}

// completions is the range of characters that the last one may turn out to be.
func (c *Cursor) completions() (low, high rune) {
	const firstSurrogate, lastSurrogate = 0xD800, 0xDFFF
	least := [...]rune{2: 0x80, 3: 0x800, 4: 0x10000}[c.size]
	low, high = max(least, c.bits<<(6*c.missing)), min(utf8.MaxRune, (c.bits+1)<<(6*c.missing)-1)
	if firstSurrogate <= high && high <= lastSurrogate {
		high = firstSurrogate - 1
	}
	return low, high
}
