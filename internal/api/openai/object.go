package openai

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"unicode/utf8"

	"neso/internal/api"
	"neso/internal/infer"
	"neso/internal/spelling"
)

// An object is a value's fields. Each must be taken before close, which refuses the rest.
type object struct {
	value
	fields map[string][]byte
	known  []string // the keys that were asked for
}

// parseBody has read take the fields of a request, and returns the first mistake.
func parseBody(body []byte, read func(*object)) error {
	body = bytes.Trim(bytes.TrimPrefix(body, []byte("\uFEFF")), " \t\r\n")
	if !utf8.Valid(body) {
		return refuse("", invalidJSON, "the body must be JSON in UTF-8, but has other bytes")
	}
	if err := json.Unmarshal(body, new(measure)); err != nil {
		return refuse("", invalidJSON, "the body must be a JSON object: %w", err)
	}
	if body[0] != '{' {
		return refuse("", invalidJSON, `the body must be a JSON object, such as {"model": "NAME", ...}`)
	}
	o := value{raw: body, reading: new(reading)}.object()
	read(o)
	o.close()
	return o.mistake
}

func (v value) object() *object {
	o := &object{value: v}
	if !v.present() {
		return o
	}
	if !v.opens('{') {
		v.expected(invalidType, "an object")
		return o
	}
	o.fields = map[string][]byte{}
	for decoder := v.enter(); decoder.More() && v.present(); {
		token, _ := decoder.Token()
		key, _ := token.(string)
		if _, repeated := o.fields[key]; repeated {
			o.field(key).refuse(invalidValue, "is given twice; send it once")
		} else if len(o.fields) == api.MaxListed {
			o.field(key).refuse(invalidValue, "is past the limit of %d keys in an object; send fewer", api.MaxListed)
		}
		o.fields[key] = v.nextPart(decoder)
	}
	return o
}

func (o *object) field(key string) value {
	const longest = 200 // of a key that a client made up, and an error repeats
	path := key[:min(len(key), longest)]
	if o.path != "" {
		path = o.path + "." + path
	}
	return o.child(path, o.fields[key])
}

func (o *object) take(key string) value {
	v := o.field(key)
	delete(o.fields, key)
	o.known = append(o.known, key)
	return v
}

// skip takes fields that have no bearing on the answer.
func (o *object) skip(keys ...string) {
	for _, key := range keys {
		delete(o.fields, key)
	}
}

// An unsupported is a field that Neso knows and does not have.
type unsupported struct {
	// idle is the value that asks for nothing, in compact JSON, if there is one.
	idle   string
	advice string
}

// decline refuses the fields that ask for something unsupported.
func (o *object) decline(fields map[string]unsupported) {
	for _, key := range o.keys() {
		u, ok := fields[key]
		if !ok {
			continue
		}
		v := o.field(key)
		o.skip(key)
		var compact bytes.Buffer
		if v.present() && (json.Compact(&compact, v.raw) != nil || compact.String() != u.idle && compact.String() != u.idle+".0") {
			if u.advice == "" {
				u.advice = "leave it out"
			}
			v.refuse(unsupportedParameter, "is not supported; %s", u.advice)
		}
	}
}

func (o *object) keys() []string { return slices.Sorted(maps.Keys(o.fields)) }

func (o *object) close() {
	for _, key := range o.keys() {
		v := o.field(key)
		if !v.present() {
			continue
		}
		if meant := spelling.Nearest(key[:min(len(key), 64)], o.known); meant != "" {
			v.refuse(unknownParameter, "is not a field here; did you mean %s?", infer.Quote(meant))
		}
		v.refuse(unknownParameter, "is not a field here; leave it out")
	}
}
