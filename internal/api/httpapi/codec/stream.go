package codec

import (
	"bytes"
	"errors"
	"io"

	"neso/internal/infer"
)

// leastBorrowed is the size from which a streamed tensor gets memory of its own. Smaller
// ones share the arena, and their text is kept.
const leastBorrowed = 64 << 10

// A Source is a large body of JSON that is still arriving.
type Source interface {
	// Append adds the next bytes to buffer, which it may move. Once there are no
	// more, it adds nothing and returns io.EOF.
	Append(buffer []byte) ([]byte, error)
	// Borrow returns an empty, aligned buffer that lasts as long as the request.
	Borrow(size int) ([]byte, error)
}

// A window is the part of a Source that a scanner holds. The scanner's text ends after
// a comma that is in no string, so no token is cut, and only scanner.more has to refill it.
type window struct {
	source Source
	size   int    // of the whole text
	buffer []byte // the scanner's text, and then the bytes after its last comma
	// searched is how much of buffer has been searched for commas. It may be one past the
	// end, after a backslash.
	searched int
	inString bool

	// If from is not 0, the text between it and the scanner is not needed again.
	from    int
	dropped int
}

// DecodeStream is Decode for size bytes of JSON, of which head has arrived. The text
// of large numeric tensors, which is several times their size, is never held whole.
func (d *Decoder) DecodeStream(r *infer.Request, head []byte, source Source, size int, limit int64) error {
	d.window = &window{source: source, size: size, buffer: head}
	if d.refill(); d.err != nil {
		return d.err
	}
	return d.Decode(r, d.text, nil, limit)
}

// offset is the scanner's place in the whole text.
func (s *scanner) offset() int {
	if s.window == nil {
		return s.pos
	}
	return s.pos + s.window.dropped
}

// unread is how much of the whole text is left.
func (s *scanner) unread() int {
	if s.window == nil {
		return len(s.text) - s.pos
	}
	return s.window.size - s.offset()
}

// refill extends the text, all of which has been read, to a later comma or to its end.
func (s *scanner) refill() {
	w := s.window
	if w.from > 0 {
		spent := s.pos - w.from
		w.buffer = append(w.buffer[:w.from], w.buffer[s.pos:]...)
		s.pos, w.searched, w.dropped = w.from, w.searched-spent, w.dropped+spent
	}
	for {
		if end := w.lastComma(); end > 0 {
			s.text = w.buffer[:end]
			return
		}
		var err error
		if w.buffer, err = w.source.Append(w.buffer); err != nil {
			if s.text = w.buffer; !errors.Is(err, io.EOF) {
				s.failWith(err)
			}
			return
		}
	}
}

// lastComma searches the new bytes, and returns where their last comma ends, or 0.
func (w *window) lastComma() (end int) {
	for w.searched < len(w.buffer) {
		rest := w.buffer[w.searched:]
		if w.inString {
			switch rest[0] {
			case '\\':
				w.searched++
			case '"':
				w.inString = false
			}
			w.searched++
			continue
		}
		outside, _, quote := bytes.Cut(rest, []byte(`"`))
		if comma := bytes.LastIndexByte(outside, ','); comma >= 0 {
			end = w.searched + comma + 1
		}
		if w.searched += len(outside); quote {
			w.searched, w.inString = w.searched+1, true
		}
	}
	return end
}

// borrowArena has the elements that follow stored in size bytes of the source's memory, and
// their text dropped as it is read, until the function that it returns is called.
func (d *Decoder) borrowArena(size int) (restore func()) {
	arena := d.arena
	borrowed, err := d.window.source.Borrow(size)
	if err != nil {
		d.failWith(err)
	}
	d.arena, d.window.from = borrowed, d.pos
	return func() { d.arena, d.window.from = arena, 0 }
}
