package config

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"

	"neso/internal/infer"
)

// A span is a range of bytes in a source's text.
type span struct{ start, end int }

// A place is where a field is written.
type place struct {
	span
	// scattered marks a list that is written as several fields. The span is then
	// the first of them, and replacing it would not replace the list.
	scattered bool
}

// A source is the text of a configuration, kept to word errors about it.
type source struct {
	name string // a file's path, or what stands in for one
	text string
	// places is keyed by paths such as "input[0].dims". A configuration from JSON
	// has the keys but no text.
	places map[string]place
}

// has reports whether a field is written, even if with its default value.
func (s *source) has(path string) bool {
	_, ok := s.places[path]
	return ok
}

// locate names the line of a field, or else of the nearest field around it.
func (s *source) locate(path string) string {
	for s.text != "" && path != "" {
		if p, ok := s.places[path]; ok {
			return s.line(p.start)
		}
		path = path[:max(strings.LastIndexAny(path, ".["), 0)]
	}
	return s.name
}

func (s *source) line(offset int) string {
	return s.name + ":" + strconv.Itoa(1+strings.Count(s.text[:offset], "\n"))
}

// errorf returns an error about the field at path.
func (s *source) errorf(path, format string, args ...any) error {
	return infer.Invalidf("%s: %w", s.locate(path), fmt.Errorf(format, args...))
}

// fixf is errorf for a field that should be replaced by the text in fix.
func (s *source) fixf(path, fix, format string, args ...any) error {
	if p, ok := s.places[path]; ok && s.text != "" && !p.scattered {
		return s.fixAt(p.span, fix, format, args...)
	}
	return s.errorf(path, "%s; write: %s", fmt.Sprintf(format, args...), printable(fix))
}

func (s *source) errorAt(offset int, format string, args ...any) error {
	return infer.Invalidf("%s: %s", s.line(offset), fmt.Sprintf(format, args...))
}

// fixAt returns an error that shows the line with wrong replaced by fix.
func (s *source) fixAt(wrong span, fix, format string, args ...any) error {
	// A whole configuration may be on one line.
	const context = 80
	before := s.text[strings.LastIndexByte(s.text[:wrong.start], '\n')+1 : wrong.start]
	after, _, _ := strings.Cut(s.text[wrong.end:], "\n")
	if len(before) > context {
		before = "..." + before[len(before)-context:]
	}
	if len(after) > context {
		after = after[:context] + "..."
	}
	return s.errorAt(wrong.start, "%s; the line should read: %s", fmt.Sprintf(format, args...), printable(before+fix+after))
}

// printable makes a piece of a configuration safe to show, without the escapes
// that would stop it from being pasted back.
func printable(text string) string {
	const limit = 400
	if len(text) > limit {
		text = text[:limit] + "..."
	}
	return strings.TrimSpace(strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, text))
}

// decodeText returns a file's text with LF line ends and no byte-order mark.
// Windows PowerShell writes UTF-16 unless told otherwise.
func decodeText(data []byte) string {
	var order binary.ByteOrder
	switch {
	case len(data) < 2 || len(data)%2 != 0:
	case bytes.HasPrefix(data, []byte{0xff, 0xfe}), data[0] != 0 && data[1] == 0:
		order = binary.LittleEndian
	case bytes.HasPrefix(data, []byte{0xfe, 0xff}), data[0] == 0 && data[1] != 0:
		order = binary.BigEndian
	}
	text := string(data)
	if order != nil {
		units := make([]uint16, len(data)/2)
		for i := range units {
			units[i] = order.Uint16(data[2*i:])
		}
		text = string(utf16.Decode(units))
	}
	text = strings.TrimLeft(text, "\ufeff")
	if !strings.Contains(text, "\n") {
		return strings.ReplaceAll(text, "\r", "\n")
	}
	return strings.ReplaceAll(text, "\r\n", "\n")
}
