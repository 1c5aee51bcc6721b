package template

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf16"

	"github.com/ardanlabs/jinja"

	"neso/internal/llm/jsontree"
)

func fromJSON(value any) jinja.Value {
	switch value := value.(type) {
	case []any:
		items := make([]jinja.Value, len(value))
		for i, item := range value {
			items[i] = fromJSON(item)
		}
		return jinja.NewList(items)
	case *jsontree.Object:
		dict := jinja.NewDict()
		for key, item := range value.All() {
			dict.AsDict().Set(key, fromJSON(item))
		}
		return dict
	case json.Number, string, bool:
		return jinja.FromGoValue(value)
	}
	return jinja.None()
}

// str is Python's str.
func str(v jinja.Value) string {
	switch {
	case v.IsString():
		return v.AsString()
	case v.IsUndefined():
		return ""
	}
	var out strings.Builder
	(&notation{words: [3]string{"None", "False", "True"}, quote: reprString, comma: ", ", colon: ": "}).write(&out, v, "")
	return out.String()
}

// toJSON is Python's json.dumps, as transformers offers it.
func toJSON(c call) (jinja.Value, error) {
	n := notation{words: [3]string{"null", "false", "true"}, comma: ", ", colon: ": ", sorted: c.get(4, "sort_keys").IsTruthy()}
	n.quote = func(text string) string { return string(jsontree.AppendString(nil, text)) }
	if c.get(1, "ensure_ascii").IsTruthy() {
		n.quote = asciiJSON
	}
	newline := ""
	if indent := c.get(2, "indent"); given(indent) {
		n.indent, n.comma, newline = indentation(indent), ",", "\n"
	}
	if separators := elements(c.get(3, "separators")); len(separators) == 2 {
		n.comma, n.colon = str(separators[0]), str(separators[1])
	}
	var out strings.Builder
	n.write(&out, c.args[0], newline)
	return jinja.NewString(out.String()), nil
}

func indentation(width jinja.Value) string {
	if width.IsInt() {
		return strings.Repeat(" ", max(0, int(width.AsInt())))
	}
	return str(width)
}

// A notation is JSON's or Python's way to write a value.
type notation struct {
	words                [3]string // none, false, true
	quote                func(string) string
	comma, colon, indent string
	sorted               bool
}

// write breaks lines with newline, which has the indentation so far, unless that is empty.
func (n *notation) write(out *strings.Builder, v jinja.Value, newline string) {
	switch {
	case v.IsString():
		out.WriteString(n.quote(v.AsString()))
	case v.IsInt():
		out.WriteString(strconv.FormatInt(v.AsInt(), 10))
	case v.IsFloat():
		out.WriteString(reprFloat(v.AsFloat()))
	case v.IsBool() && v.AsBool():
		out.WriteString(n.words[2])
	case v.IsBool():
		out.WriteString(n.words[1])
	case v.IsList() || v.IsDict():
		n.writeCollection(out, v, newline)
	default:
		out.WriteString(n.words[0])
	}
}

func (n *notation) writeCollection(out *strings.Builder, v jinja.Value, newline string) {
	brackets, items, inner := "[]", elements(v), newline
	if newline != "" {
		inner += n.indent
	}
	if v.IsDict() {
		if brackets = "{}"; n.sorted {
			slices.SortFunc(items, compare)
		}
	}
	out.WriteByte(brackets[0])
	for i, item := range items {
		if i > 0 {
			out.WriteString(n.comma)
		}
		out.WriteString(inner)
		if v.IsDict() {
			out.WriteString(n.quote(item.AsString()) + n.colon)
			item, _ = v.AsDict().Get(item.AsString())
		}
		n.write(out, item, inner)
	}
	if len(items) > 0 {
		out.WriteString(newline)
	}
	out.WriteByte(brackets[1])
}

func reprFloat(f float64) string {
	if size := math.Abs(f); size != 0 && (size < 1e-4 || size >= 1e16) {
		return strconv.FormatFloat(f, 'e', -1, 64)
	}
	text := strconv.FormatFloat(f, 'f', -1, 64)
	if !strings.Contains(text, ".") {
		text += ".0"
	}
	return text
}

func reprString(text string) string {
	quote := '\''
	if strings.Contains(text, "'") && !strings.Contains(text, `"`) {
		quote = '"'
	}
	out := []byte{byte(quote)}
	for _, r := range text {
		switch short := strings.IndexRune("\n\r\t", r); {
		case r == quote || r == '\\':
			out = append(out, '\\', byte(r))
		case short >= 0:
			out = append(out, '\\', "nrt"[short])
		case unicode.IsPrint(r):
			out = append(out, string(r)...)
		case r <= 0xff:
			out = fmt.Appendf(out, `\x%02x`, r)
		case r <= 0xffff:
			out = fmt.Appendf(out, `\u%04x`, r)
		default:
			out = fmt.Appendf(out, `\U%08x`, r)
		}
	}
	return string(append(out, byte(quote)))
}

func asciiJSON(text string) string {
	var out []byte
	for _, unit := range utf16.Encode([]rune(string(jsontree.AppendString(nil, text)))) {
		if unit < 0x7f {
			out = append(out, byte(unit))
		} else {
			out = fmt.Appendf(out, `\u%04x`, unit)
		}
	}
	return string(out)
}

var timeLayouts = map[string]string{
	"a": "Mon", "A": "Monday", "b": "Jan", "B": "January", "d": "02", "-d": "2", "e": "_2", "m": "01", "-m": "1",
	"y": "06", "Y": "2006", "j": "002", "H": "15", "I": "03", "-I": "3", "M": "04", "S": "05", "p": "PM",
	"F": "2006-01-02", "T": "15:04:05", "R": "15:04", "D": "01/02/06", "x": "01/02/06", "X": "15:04:05",
	"c": "Mon Jan _2 15:04:05 2006", "%": "%",
	"z": "", "Z": "", // transformers' clock has no zone
}

func strftime(now time.Time, format string) string {
	var out strings.Builder
	for {
		text, rest, found := strings.Cut(format, "%")
		if out.WriteString(text); !found {
			return out.String()
		}
		size := 1
		if strings.HasPrefix(rest, "-") {
			size = 2
		}
		code := rest[:min(size, len(rest))]
		if layout, ok := timeLayouts[code]; ok {
			out.WriteString(now.Format(layout))
		} else {
			out.WriteString("%" + code)
		}
		format = rest[len(code):]
	}
}
