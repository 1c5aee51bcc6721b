package gguf

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

// A scanner reads a header through a window. It maps nothing, as the file is the user's and
// may shrink. After its first error it returns zeros, so callers check err once.
type scanner struct {
	file   io.ReaderAt
	size   int64
	offset int64  // of the next byte
	ahead  []byte // what the window holds from offset on
	window []byte
	kept   int64 // roughly the memory that the values read so far take
	err    error
}

// A header that is all counts and lengths can ask for any amount of memory.
const (
	maxText = 32 << 20 // some files embed a whole tokenizer.json
	maxKept = 64 << 20
)

func newScanner(file io.ReaderAt, size int64, window int) *scanner {
	return &scanner{file: file, size: size, window: make([]byte, window)}
}

func (s *scanner) fail(err error) {
	if s.err == nil {
		s.err, s.ahead = err, nil
	}
}

func (s *scanner) corrupt(format string, args ...any) {
	s.fail(fmt.Errorf("%w: %s; download or copy it again", ErrCorrupt, fmt.Sprintf(format, args...)))
}

func (s *scanner) truncated() {
	s.fail(fmt.Errorf("%w: its %d bytes end within the header; download or copy it again", ErrTruncated, s.size))
}

// has reports whether n more bytes can be read, and fails if not.
func (s *scanner) has(n uint64) bool {
	if n > uint64(s.size-s.offset) {
		s.truncated()
	}
	return s.err == nil
}

func (s *scanner) keep(n int64) {
	if s.kept += n; s.kept > maxKept {
		s.corrupt("its metadata takes over %d MiB", maxKept>>20)
	}
}

// take returns nil after an error. The bytes are valid until the next read.
func (s *scanner) take(n int) []byte {
	if n > len(s.ahead) {
		if !s.has(uint64(n)) {
			return nil
		}
		if n > len(s.window) {
			s.window = make([]byte, n)
		}
		got, err := s.file.ReadAt(s.window, s.offset)
		if got < n {
			if !errors.Is(err, io.EOF) {
				s.fail(fmt.Errorf("cannot be read: %w", err))
			}
			s.truncated()
			return nil
		}
		s.ahead = s.window[:min(int64(got), s.size-s.offset)]
	}
	taken := s.ahead[:n]
	s.ahead, s.offset = s.ahead[n:], s.offset+int64(n)
	return taken
}

func (s *scanner) skip(n uint64) {
	if s.has(n) {
		s.ahead, s.offset = s.ahead[min(n, uint64(len(s.ahead))):], s.offset+int64(n)
	}
}

// number reads an integer of up to eight bytes.
func (s *scanner) number(width int) uint64 {
	var padded [8]byte
	copy(padded[:], s.take(width))
	return binary.LittleEndian.Uint64(padded[:])
}

// count reads a length, which in a sound file is at most limit.
func (s *scanner) count(of string, limit int) int {
	n := s.number(8)
	if n > uint64(limit) {
		s.corrupt("at byte %d it claims %d %s", s.offset-8, n, of)
		return 0
	}
	return int(n)
}

func (s *scanner) text(limit int) string {
	n := s.count("bytes of text", limit)
	s.keep(int64(n))
	return string(s.take(n))
}

// skipStrings is where the time goes: a vocabulary and its merges are 400,000 strings.
func (s *scanner) skipStrings(n int) {
	for n > 0 && s.err == nil {
		rest := s.ahead
		for ; n > 0 && len(rest) >= 8; n-- {
			length := binary.LittleEndian.Uint64(rest)
			if length > uint64(len(rest)-8) {
				break
			}
			rest = rest[8+length:]
		}
		s.ahead, s.offset = rest, s.offset+int64(len(s.ahead)-len(rest))
		if n > 0 { // the next one crosses the window's end
			s.skip(uint64(s.count("bytes of text", maxText)))
			n--
		}
	}
}
