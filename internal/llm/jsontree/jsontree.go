// Package jsontree holds JSON with its keys in order, which both prompts and grammars show.
package jsontree

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"iter"
)

const (
	// maxDepth lets callers walk a tree by recursion.
	maxDepth = 128
	// maxTokens bounds a tree, which can take forty times the memory of its text.
	maxTokens = 1 << 20
)

// An Object has nil, bool, json.Number, string, []any and *Object for values.
// A nil one is empty.
type Object struct {
	keys   []string
	values map[string]any
}

// NewObject takes keys and values in turn.
func NewObject(pairs ...any) *Object {
	o := &Object{values: map[string]any{}}
	for i := 0; i < len(pairs); i += 2 {
		o.Set(pairs[i].(string), pairs[i+1])
	}
	return o
}

// Set keeps the place of a key that is already there.
func (o *Object) Set(key string, value any) {
	if !o.Has(key) {
		o.keys = append(o.keys, key)
	}
	o.values[key] = value
}

// Get returns nil for a missing key.
func (o *Object) Get(key string) any {
	if o == nil {
		return nil
	}
	return o.values[key]
}

// Has tells a missing key from a null.
func (o *Object) Has(key string) bool {
	if o == nil {
		return false
	}
	_, ok := o.values[key]
	return ok
}

// Len counts the members.
func (o *Object) Len() int {
	if o == nil {
		return 0
	}
	return len(o.keys)
}

// All yields the members in order.
func (o *Object) All() iter.Seq2[string, any] {
	return func(yield func(string, any) bool) {
		if o == nil {
			return
		}
		for _, key := range o.keys {
			if !yield(key, o.values[key]) {
				return
			}
		}
	}
}

// Parse reads one JSON value.
func Parse(data []byte) (any, error) {
	if !json.Valid(data) {
		return nil, json.Unmarshal(data, new(struct{})) // it says where
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	return (&parser{Decoder: decoder}).parse(0)
}

type parser struct {
	*json.Decoder
	tokens int
}

func (p *parser) parse(depth int) (any, error) {
	if p.tokens++; p.tokens > maxTokens {
		return nil, fmt.Errorf("it has more than %d keys and values", maxTokens)
	}
	token, err := p.Token()
	open, nests := token.(json.Delim)
	if !nests {
		return token, err
	}
	if depth == maxDepth {
		return nil, fmt.Errorf("it nests more than %d levels deep", maxDepth)
	}
	items := []any{}
	for p.More() {
		item, err := p.parse(depth + 1)
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	if _, err = p.Token(); open == '{' {
		return NewObject(items...), err
	}
	return items, err
}

// Format writes a value on one line with a space after each colon and comma, as
// Python does, and so as models have seen it.
func Format(value any) string { return string(appendValue(nil, value)) }

func appendValue(out []byte, value any) []byte {
	separator := ""
	switch value := value.(type) {
	case nil:
		return append(out, "null"...)
	case string:
		return AppendString(out, value)
	case []any:
		out = append(out, '[')
		for _, item := range value {
			out, separator = appendValue(append(out, separator...), item), ", "
		}
		return append(out, ']')
	case *Object:
		out = append(out, '{')
		for key, item := range value.All() {
			out = append(AppendString(append(out, separator...), key), ": "...)
			out, separator = appendValue(out, item), ", "
		}
		return append(out, '}')
	default:
		return fmt.Append(out, value)
	}
}

var escapes = [...]string{'"': `\"`, '\\': `\\`, '\b': `\b`, '\f': `\f`, '\n': `\n`, '\r': `\r`, '\t': `\t`}

// AppendString quotes text, and escapes only what JSON requires.
func AppendString(out []byte, text string) []byte {
	out = append(out, '"')
	for _, b := range []byte(text) {
		switch {
		case int(b) < len(escapes) && escapes[b] != "":
			out = append(out, escapes[b]...)
		case b < ' ':
			out = hex.AppendEncode(append(out, `\u00`...), []byte{b})
		default:
			out = append(out, b)
		}
	}
	return append(out, '"')
}
