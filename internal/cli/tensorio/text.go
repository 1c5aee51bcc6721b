package tensorio

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"neso/client"
	"neso/internal/api/httpapi/codec"
	"neso/internal/infer"
	"neso/internal/tensor"
)

// asUTF8 follows a byte-order mark, such as Windows writes.
func asUTF8(text []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	return text, err
}

func parse(text []byte) (codec.Value, error) {
	text, err := asUTF8(text)
	if err != nil {
		return codec.Value{}, err
	}
	return codec.Parse(text)
}

func fromJSON(kind client.DataType, text []byte) (client.Tensor, error) {
	value, err := parse(text)
	if err != nil {
		return client.Tensor{}, err
	}
	return fromValue(kind, value)
}

func fromValue(kind client.DataType, value codec.Value) (client.Tensor, error) {
	ours := tensor.ParseDataType(string(kind))
	if !ours.Valid() {
		return client.Tensor{}, fmt.Errorf("the server gives it the unknown type %s", infer.Quote(string(kind)))
	}
	data, _, err := value.Elements(ours)
	if err != nil {
		return client.Tensor{}, err
	}
	shape, err := nesting(value)
	return client.Tensor{Type: kind, Shape: shape, Data: data}, err
}

func nesting(value codec.Value) (shape tensor.Shape, _ error) {
	if !value.IsArray() {
		return nil, nil
	}
	items, err := value.Items("an array")
	for i, item := range items {
		inner, err := nesting(item)
		if err != nil {
			return nil, err
		}
		if i > 0 && !slices.Equal(inner, shape) {
			return nil, fmt.Errorf("row %d has the shape %v, and those before it %v; make them alike", i+1, inner, shape)
		}
		shape = inner
	}
	return append(tensor.Shape{int64(len(items))}, shape...), err
}

// fromNumbers reads JSON, or lines of numbers with commas or else spaces between them.
func fromNumbers(kind client.DataType, text []byte) (client.Tensor, error) {
	text, err := asUTF8(text)
	switch trimmed := bytes.TrimSpace(text); {
	case err != nil:
		return client.Tensor{}, err
	case len(trimmed) == 0:
		return client.Tensor{}, errors.New("there are no values; write [] for an empty tensor")
	case trimmed[0] == '[':
		return fromJSON(kind, text)
	}
	// The lines stay where they are, for the sake of errors.
	array := []byte{'['}
	for line := range bytes.Lines([]byte(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text)))) {
		// A spreadsheet pads rows with commas.
		if line = bytes.TrimSpace(bytes.TrimRight(line, ", \t\n")); len(line) > 0 {
			if !bytes.ContainsRune(line, ',') {
				line = bytes.Join(bytes.Fields(line), []byte(","))
			}
			array = append(append(append(array, '['), line...), "],"...)
		}
		array = append(array, '\n')
	}
	t, err := fromJSON(kind, append(bytes.TrimRight(array, ",\n"), ']'))
	if err != nil {
		return t, fmt.Errorf("%w; write values as JSON does, with commas or spaces between them and no heading", err)
	}
	if len(t.Shape) == 2 && slices.Contains(t.Shape, 1) {
		t.Shape = []int64{t.Shape[0] * t.Shape[1]} // one line, or one column
	}
	return t, nil
}

func fromRaw(kind client.DataType, data []byte) (client.Tensor, error) {
	if size := kind.Size(); size > 0 && len(data)%size == 0 {
		return client.Tensor{Type: kind, Shape: []int64{int64(len(data) / size)}, Data: data}, nil
	}
	return client.Tensor{}, fmt.Errorf("%d bytes are no whole number of %s elements", len(data), kind)
}

func (in *Inputs) addObject(text []byte) error {
	object, err := parse(text)
	if err != nil {
		return err
	}
	members, err := object.Members(`an object such as {"NAME": [1, 2]}`)
	if err != nil {
		return err
	}
	for _, member := range members {
		if items, _ := member.Value.Items(""); member.Key == "inputs" && len(items) > 0 && items[0].IsObject() {
			return in.addRequest(members, items)
		}
	}
	for _, member := range members {
		declared, err := in.find(member.Key)
		if err != nil {
			return err
		}
		t, err := fromValue(declared.Type, member.Value)
		if err := in.add(declared, t, err); err != nil {
			return err
		}
	}
	return nil
}

func (in *Inputs) addRequest(members []codec.Member, inputs []codec.Value) error {
	for _, member := range members {
		if member.Key != "inputs" {
			return fmt.Errorf("only a request's inputs are read, and not its %s; remove that, and use --id, --output or --parameter", infer.Quote(member.Key))
		}
	}
	for _, input := range inputs {
		members, err := input.Members("an input")
		if err != nil {
			return err
		}
		fields := map[string]codec.Value{}
		for _, member := range members {
			if !slices.Contains([]string{"name", "datatype", "shape", "data"}, member.Key) {
				return fmt.Errorf("expected name, datatype, shape or data in an input, got %s", infer.Quote(member.Key))
			}
			fields[member.Key] = member.Value
		}
		if err := in.addDescribed(fields); err != nil {
			return err
		}
	}
	return nil
}

func (in *Inputs) addDescribed(fields map[string]codec.Value) error {
	for _, key := range [...]string{"name", "data"} {
		if _, ok := fields[key]; !ok {
			return fmt.Errorf("an input has no %s", key)
		}
	}
	name, err := fields["name"].Text("a name")
	if err != nil {
		return err
	}
	declared, err := in.find(name)
	if err != nil {
		return err
	}
	t, err := fromValue(declared.Type, fields["data"])
	if value, ok := fields["datatype"]; ok {
		if kind, _ := value.Text(""); kind != string(declared.Type) {
			err = fmt.Errorf("expected the datatype %s, got %s", declared.Type, infer.Quote(kind))
		}
	}
	if value, ok := fields["shape"]; ok && err == nil {
		var shape tensor.Shape
		if shape, err = value.Shape(); err == nil {
			t, err = reshaped(t, shape)
		}
	}
	return in.add(declared, t, err)
}
