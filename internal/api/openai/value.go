package openai

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"neso/internal/infer"
)

// A value is a part of a request's JSON, which is known to be well formed. Reading one that
// is absent, null or wrong gives a zero. The first mistake in the whole request is kept, so
// that a parser reads straight through and checks once.
type value struct {
	path string // such as "messages[0].content"
	raw  []byte // nil if absent or null
	*reading
}

// A reading is what the values of one request share.
type reading struct {
	mistake error
	parts   int
}

// mostParts bounds the work on a request whose lists and objects are each within their limits.
const mostParts = 1 << 18

func (v value) child(path string, raw []byte) value {
	if string(raw) == "null" {
		raw = nil
	}
	return value{path, raw, v.reading}
}

func (v value) present() bool { return v.raw != nil && v.mistake == nil }

// opens reports whether v begins with a byte, which tells its type.
func (v value) opens(first byte) bool { return v.present() && v.raw[0] == first }

// refuse records a mistake, whose message follows v's path.
func (v value) refuse(code, format string, args ...any) {
	if v.mistake == nil {
		v.mistake = refuse(v.path, code, "%s %s", infer.Quote(v.path), fmt.Sprintf(format, args...))
	}
}

func (v value) expected(code, what string) {
	const shown = 60
	got := strings.ReplaceAll(infer.Quote(string(v.raw[:min(len(v.raw), shown)])), `\"`, `"`)
	if len(v.raw) > shown {
		got += "..."
	}
	v.refuse(code, "must be %s, but is %s", what, got)
}

func (v value) required() value {
	if v.raw == nil {
		v.refuse(missingParameter, "is required")
	}
	return v
}

func (v value) text() (text string) {
	if v.present() && json.Unmarshal(v.raw, &text) != nil {
		v.expected(invalidType, "a string")
	}
	return text
}

func (v value) oneOf(choices ...string) string {
	text := v.text()
	if v.present() && !slices.Contains(choices, text) {
		v.expected(invalidValue, `"`+strings.Join(choices, `" or "`)+`"`)
	}
	return text
}

func (v value) flag() bool {
	if v.present() && !v.opens('t') && !v.opens('f') {
		v.expected(invalidType, "true or false")
	}
	return v.opens('t')
}

// number takes math.MaxFloat32 as no upper bound.
func (v value) number(least, most float64) float64 {
	if !v.present() {
		return 0
	}
	number, err := strconv.ParseFloat(string(v.raw), 64)
	switch {
	case err != nil:
		v.expected(invalidType, "a number")
	case number >= least && number <= most:
		return number
	case most == math.MaxFloat32:
		v.expected(invalidValue, fmt.Sprint("a number from ", least))
	default:
		v.expected(invalidValue, fmt.Sprint("a number from ", least, " to ", most))
	}
	return 0
}

// whole takes 16.0 too, which is all that some clients can send.
func (v value) whole(least, most int64) int64 {
	if !v.present() {
		return 0
	}
	whole, err := strconv.ParseInt(string(v.raw), 10, 64)
	if err != nil {
		number, err := strconv.ParseFloat(string(v.raw), 64)
		if err != nil || number != math.Trunc(number) || math.Abs(number) > 1<<53 {
			v.expected(invalidType, "a whole number")
			return 0
		}
		whole = int64(number)
	}
	if whole < least || whole > most {
		v.expected(invalidValue, fmt.Sprint("a whole number from ", least, " to ", most))
		return 0
	}
	return whole
}

func (v value) tokens() (tokens []int32) {
	// The decoder would take a null for 0, and build all of a long list of the wrong things.
	if v.present() && (len(bytes.Trim(v.raw[1:], "0123456789, \t\r\n")) != 1 || json.Unmarshal(v.raw, &tokens) != nil) {
		v.expected(invalidType, "a list of token ids")
	}
	return tokens
}

func (v value) list(longest int) (items []value) {
	if !v.present() {
		return nil
	}
	if !v.opens('[') {
		v.expected(invalidType, "a list")
		return nil
	}
	decoder := v.enter()
	for decoder.More() && v.present() {
		if len(items) == longest {
			v.refuse(invalidValue, "has more than %d items; send fewer", longest)
			return nil
		}
		items = append(items, v.child(v.path+"["+strconv.Itoa(len(items))+"]", v.nextPart(decoder)).required())
	}
	return items
}

// strings reads a list of strings.
func (v value) strings(longest int) (texts []string) {
	for _, item := range v.list(longest) {
		texts = append(texts, item.text())
	}
	return texts
}

// enter returns a decoder that has read the bracket that v opens with.
func (v value) enter() *json.Decoder {
	decoder := json.NewDecoder(bytes.NewReader(v.raw))
	_, _ = decoder.Token()
	return decoder
}

// nextPart returns the decoder's next value as a part of v.raw, not as a copy.
func (v value) nextPart(decoder *json.Decoder) []byte {
	if v.parts++; v.parts > mostParts {
		v.refuse(invalidValue, "is past the limit of %d fields and items in a request; send less", mostParts)
	}
	var size measure
	_ = decoder.Decode(&size)
	end := int(decoder.InputOffset())
	return v.raw[end-int(size) : end]
}

// A measure decodes any value as its length.
type measure int

func (m *measure) UnmarshalJSON(raw []byte) error {
	*m = measure(len(raw))
	return nil
}
