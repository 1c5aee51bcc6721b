package codec

import (
	"bytes"
	"fmt"
	"math"

	"neso/internal/tensor"
)

// A Value is a place in a JSON file of tensors, which unlike those that
// encoding/json reads may hold NaN and Infinity. Its errors give the line.
type Value struct {
	text []byte
	pos  int
}

// A Member is a key of an object and its value.
type Member struct {
	Key   string
	Value Value
}

// Parse checks that text is one JSON value, and returns it.
func Parse(text []byte) (Value, error) {
	s := scanner{text: text}
	root := s.value()
	if s.peek(); s.pos < len(text) {
		s.expected("nothing more")
	}
	return root, s.errorWithLine()
}

func (s *scanner) value() Value {
	s.peek()
	v := Value{s.text, s.pos}
	s.skip()
	return v
}

func (s *scanner) errorWithLine() error {
	if s.err == nil {
		return nil
	}
	return fmt.Errorf("line %d: %w", 1+bytes.Count(s.text[:s.errPos], []byte("\n")), s.err)
}

func (v Value) scanner() scanner { return scanner{text: v.text, pos: v.pos} }

// IsObject reports whether v is an object.
func (v Value) IsObject() bool { return v.text[v.pos] == '{' }

// IsArray reports whether v is an array.
func (v Value) IsArray() bool { return v.text[v.pos] == '[' }

// Members returns the members of an object, in order. what describes it for the error.
func (v Value) Members(what string) (members []Member, _ error) {
	s := v.scanner()
	for more := s.object(what); more; more = s.more('}') {
		key := string(s.key())
		members = append(members, Member{key, s.value()})
	}
	return members, s.errorWithLine()
}

// Items returns the items of an array. what describes it for the error.
func (v Value) Items(what string) (items []Value, _ error) {
	s := v.scanner()
	for more := s.array(what); more; more = s.more(']') {
		items = append(items, s.value())
	}
	return items, s.errorWithLine()
}

// Text returns a string's content. what describes it for the error.
func (v Value) Text(what string) (string, error) {
	s := v.scanner()
	text := string(s.str(what))
	return text, s.errorWithLine()
}

// Shape reads a list of dimensions.
func (v Value) Shape() (tensor.Shape, error) {
	d := Decoder{scanner: v.scanner()}
	shape := d.shape()
	return shape, d.errorWithLine()
}

// Elements reads a scalar, or a flat or nested array, as tensor data.
func (v Value) Elements(kind tensor.DataType) (data []byte, count int64, _ error) {
	d := Decoder{scanner: v.scanner()}
	if v.IsArray() {
		count = d.elements(kind, math.MaxInt64)
	} else {
		d.element(kind)
		count = 1
	}
	return d.arena, count, d.errorWithLine()
}
