package tensorio

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"neso/client"
	"neso/internal/infer"
	"neso/internal/tensor"
)

// An output with more than mostShown elements is cut to so many rows and columns.
const (
	mostShown    = 1000
	rowsShown    = 10
	columnsShown = 8
)

// spell returns a checked tensor's numbers as JSON has them. With 32 for the precision, floats
// of up to that size get no more digits than tell them apart.
func spell(t client.Tensor, precision int) []string {
	float := func(f float32) string { return spellFloat(float64(f), precision) }
	switch t.Type {
	case client.Bool:
		return spellEach(t, strconv.FormatBool)
	case client.Int8:
		return spellEach(t, signed[int8])
	case client.Int16:
		return spellEach(t, signed[int16])
	case client.Int32:
		return spellEach(t, signed[int32])
	case client.Int64:
		return spellEach(t, signed[int64])
	case client.Uint8:
		return spellEach(t, signed[uint8])
	case client.Uint16:
		return spellEach(t, signed[uint16])
	case client.Uint32:
		return spellEach(t, signed[uint32])
	case client.Uint64:
		return spellEach(t, func(n uint64) string { return strconv.FormatUint(n, 10) })
	case client.FP16:
		return spellEach(t, func(h client.Float16) string { return float(h.Float32()) })
	case client.BF16:
		return spellEach(t, func(h client.BFloat16) string { return float(h.Float32()) })
	case client.FP32:
		return spellEach(t, float)
	case client.FP64:
		return spellEach(t, func(f float64) string { return spellFloat(f, 64) })
	default:
		return spellEach(t, strconv.Quote)
	}
}

func spellEach[T client.Element](t client.Tensor, one func(T) string) []string {
	values, _ := client.Values[T](t)
	words := make([]string, len(values))
	for i, value := range values {
		words[i] = one(value)
	}
	return words
}

func signed[T int8 | int16 | int32 | int64 | uint8 | uint16 | uint32](n T) string {
	return strconv.FormatInt(int64(n), 10)
}

func spellFloat(f float64, precision int) string {
	switch {
	case math.IsInf(f, 1):
		return "Infinity"
	case math.IsInf(f, -1):
		return "-Infinity"
	default:
		return strconv.FormatFloat(f, 'g', -1, precision)
	}
}

// rows divides a tensor's elements by its last dimension.
func rows(t client.Tensor) [][]string {
	words, width := spell(t, 32), 1
	if len(t.Shape) > 0 {
		width = max(1, int(t.Shape[len(t.Shape)-1]))
	}
	return slices.Collect(slices.Chunk(words, width))
}

// Text returns a response for people, safe to show on a terminal.
func Text(r *client.Response) string {
	var out strings.Builder
	for _, t := range r.Outputs {
		fmt.Fprintf(&out, "%s %s %v", infer.Printable(t.Name), t.Type, tensor.Shape(t.Shape))
		all := rows(t)
		count, _ := tensor.Shape(t.Shape).Elements()
		shown, columns := all, int(count)
		if count > mostShown {
			shown, columns = all[:min(len(all), rowsShown)], columnsShown
		}
		for _, row := range shown {
			if len(all) > 1 {
				out.WriteString("\n")
			}
			out.WriteString("  " + strings.Join(row[:min(len(row), columns)], " "))
			if len(row) > columns {
				out.WriteString(" ...")
			}
		}
		if count > mostShown {
			fmt.Fprintf(&out, "\n  (--json, --raw and --save give all %d)", count)
		}
		out.WriteString("\n")
	}
	for _, key := range slices.Sorted(maps.Keys(r.Parameters)) {
		fmt.Fprintf(&out, "%s\n", infer.Printable(fmt.Sprintf("parameter %s: %v", key, r.Parameters[key])))
	}
	return out.String()
}

// Raw returns only a tensor's values: numbers a row a line, or strings as they are, with a line
// break between two and none after the last.
func Raw(t client.Tensor) string {
	if t.Type == client.Bytes {
		return string(bytes.Join(slices.Collect(tensor.Strings(t.Data)), []byte("\n")))
	}
	var out strings.Builder
	for _, row := range rows(t) {
		out.WriteString(strings.Join(row, " ") + "\n")
	}
	return out.String()
}

// JSON returns a response as one line, in the form of the HTTP API but for strict parsers:
// numbers that are not finite are strings, and bytes that are not text are in data_base64.
func JSON(r *client.Response) (string, error) {
	type output struct {
		client.TensorMetadata
		Data   any      `json:"data,omitempty"`
		Base64 [][]byte `json:"data_base64,omitempty"`
	}
	outputs := []output{}
	for _, t := range r.Outputs {
		o := output{TensorMetadata: client.TensorMetadata{Name: t.Name, Type: t.Type, Shape: append([]int64{}, t.Shape...)}}
		if t.Type != client.Bytes {
			o.Data = json.RawMessage("[" + nonFinite.Replace(strings.Join(spell(t, 32), ",")) + "]")
		} else if elements := slices.Collect(tensor.Strings(t.Data)); slices.ContainsFunc(elements, func(e []byte) bool { return !utf8.Valid(e) }) {
			o.Base64 = elements
		} else {
			o.Data = spellEach(t, func(text string) string { return text })
		}
		outputs = append(outputs, o)
	}
	var out strings.Builder
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(struct {
		ID         string         `json:"id,omitempty"`
		Model      string         `json:"model_name"`
		Version    string         `json:"model_version"`
		Parameters map[string]any `json:"parameters,omitempty"`
		Outputs    []output       `json:"outputs"`
	}{r.ID, r.Model, r.Version, r.Parameters, outputs})
	return out.String(), err
}

var nonFinite = strings.NewReplacer("NaN", `"NaN"`, "-Infinity", `"-Infinity"`, "Infinity", `"Infinity"`)
