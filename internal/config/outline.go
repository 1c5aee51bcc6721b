package config

import (
	"strings"

	"neso/internal/pb"
)

// An Outline says where everything is written in a configuration, for a tool that edits one.
type Outline struct {
	// Text is the file as UTF-8 with LF line ends. All offsets are into it.
	Text     string
	Config   *pb.ModelConfig
	Fields   []Field
	Comments []Range
}

// A Range is of bytes in an Outline's text.
type Range struct{ Start, End int }

// A Field is one mention of a field's name, to the end of any separator after its values.
type Field struct {
	Range
	Name   string
	IsList bool // the values are in square brackets
	Values []Value
}

// A Value is a scalar, or a block with its braces.
type Value struct {
	Range
	Scalar string // without quotes or escapes
	Fields []Field
	// Comma is the one after an item of a list. The last item has none.
	Comma Range
}

// ParseOutline parses the contents of a file, which errors call by name.
func ParseOutline(name string, data []byte) (*Outline, error) {
	s := &source{name: printable(name), text: decodeText(data), places: map[string]place{}}
	cfg, err := parseText(s)
	if err != nil {
		return nil, err
	}
	o := &outliner{parser: parser{source: s}}
	o.take()
	fields := o.fields()
	return &Outline{Text: s.text, Config: cfg, Fields: fields, Comments: o.comments}, nil
}

// An outliner reads text that is known to parse.
type outliner struct {
	parser
	comments []Range
}

// take consumes a token, and notes the comments that follow it.
func (o *outliner) take() token {
	taken := o.advance()
	at := taken.end
	for line := range strings.SplitSeq(o.text[at:o.next.start], "\n") {
		if i := strings.IndexByte(line, '#'); i >= 0 {
			o.comments = append(o.comments, Range{at + i, at + len(line)})
		}
		at += len(line) + 1
	}
	return taken
}

func (o *outliner) skip(symbol string) bool {
	if !o.next.is(symbol) {
		return false
	}
	o.take()
	return true
}

func (o *outliner) fields() []Field {
	var fields []Field
	for o.next.kind == wordToken {
		name := o.take()
		o.skip(":")
		f := Field{Name: name.text, IsList: o.skip("[")}
		for f.IsList && !o.skip("]") {
			item := o.item()
			if o.skip(",") {
				item.Comma = Range{o.consumed - 1, o.consumed}
			}
			f.Values = append(f.Values, item)
		}
		if !f.IsList {
			f.Values = []Value{o.item()}
		}
		if !o.skip(";") {
			o.skip(",")
		}
		f.Range = Range{name.start, o.consumed}
		fields = append(fields, f)
	}
	return fields
}

func (o *outliner) item() Value {
	first := o.take()
	var v Value
	switch {
	case first.is("{"), first.is("<"):
		v.Fields = o.fields()
		o.take()
	case first.is("-"):
		v.Scalar = "-" + o.take().text
	default:
		v.Scalar = first.text
		for first.kind == stringToken && o.next.kind == stringToken {
			v.Scalar += o.take().text
		}
	}
	v.Range = Range{first.start, o.consumed}
	return v
}
