package inputs

import (
	"encoding/base64"
	"errors"
	"fmt"
	"strings"

	"neso/internal/api/httpapi/codec"
	"neso/internal/infer"
	"neso/internal/tensor"
)

const fileForm = `{"data": [{"INPUT": [...]}, ...]}`

// readJSON adds the entries of a file's "data": each a sample, or a stream of them.
func (m *model) readJSON(path string, text []byte, into *contents) error {
	entries, err := m.entries(path, text)
	if err != nil {
		return err
	}
	for i, entry := range entries {
		if entry.IsArray() != entries[0].IsArray() {
			return fmt.Errorf("data[%d]: the entries must be all objects, or all lists of a sequence's steps", i)
		}
		if !entry.IsArray() {
			s, err := m.readSample(entry)
			if err != nil {
				return fmt.Errorf("data[%d]: %w", i, err)
			}
			into.loose = append(into.loose, s)
			continue
		}
		steps, _ := entry.Items("")
		if len(steps) == 0 {
			return fmt.Errorf("data[%d]: a sequence needs at least one step", i)
		}
		stream := make([]sample, len(steps))
		for j, step := range steps {
			if stream[j], err = m.readSample(step); err != nil {
				return fmt.Errorf("data[%d][%d]: %w", i, j, err)
			}
		}
		into.streams = append(into.streams, stream)
	}
	return nil
}

func (m *model) entries(path string, text []byte) (entries []codec.Value, err error) {
	if text, err = decodeText(text); err != nil {
		return nil, err
	}
	root, err := codec.Parse(text)
	if err != nil {
		return nil, fmt.Errorf("%w; the file must be JSON, as in %s", err, fileForm)
	}
	members, err := membersOf(root, fileForm)
	if err != nil {
		return nil, err
	}
	for _, member := range members {
		switch member.Key {
		case "data":
			if entries, err = member.Value.Items(`a list for "data"`); err != nil {
				return nil, err
			}
		case "validation_data":
			m.note("the validation_data in %s is not checked", infer.Quote(path))
		default:
			m.note("the key %s in %s is not used", infer.Quote(member.Key), infer.Quote(path))
		}
	}
	if len(entries) == 0 {
		return nil, fmt.Errorf(`there are no entries under "data"; expected %s`, fileForm)
	}
	return entries, nil
}

// membersOf refuses a key that comes twice, since one of the two would be lost.
func membersOf(object codec.Value, what string) ([]codec.Member, error) {
	members, err := object.Members(what)
	if err != nil {
		return nil, err
	}
	seen := map[string]bool{}
	for _, member := range members {
		if seen[member.Key] {
			return nil, fmt.Errorf("%s comes twice; keep one", infer.Quote(member.Key))
		}
		seen[member.Key] = true
	}
	return members, nil
}

func (m *model) readSample(entry codec.Value) (sample, error) {
	members, err := membersOf(entry, "an object with a key for each input")
	if err != nil {
		return nil, err
	}
	found := map[string]tensor.Tensor{}
	for _, member := range members {
		p, err := m.port(member.Key)
		if err != nil {
			return nil, err
		}
		if found[p.name], err = p.readValue(member.Value); err != nil {
			return nil, fmt.Errorf("input %s: %w", infer.Quote(p.name), err)
		}
	}
	return m.sample(found)
}

// readValue reads elements, or an object with "content" or "b64" and perhaps "shape".
func (p *port) readValue(value codec.Value) (none tensor.Tensor, err error) {
	if !value.IsObject() {
		return p.readContent(value, nil)
	}
	members, err := membersOf(value, "")
	if err != nil {
		return none, err
	}
	var shape tensor.Shape
	var payloads []codec.Member
	for _, member := range members {
		switch member.Key {
		case "shape":
			if shape, err = member.Value.Shape(); err == nil {
				shape, err = p.fit(shape)
			}
			if err != nil {
				return none, err
			}
		case "content", "b64":
			payloads = append(payloads, member)
		default:
			return none, fmt.Errorf(`expected the keys "content", "b64" or "shape", got %s`, infer.Quote(member.Key))
		}
	}
	switch {
	case len(payloads) != 1:
		return none, errors.New(`expected either "content" or "b64"`)
	case payloads[0].Key == "content":
		return p.readContent(payloads[0].Value, shape)
	}
	data, err := decodeBase64(payloads[0].Value)
	if err != nil {
		return none, err
	}
	return p.fromBytes(data, shape)
}

func (p *port) readContent(content codec.Value, shape tensor.Shape) (none tensor.Tensor, err error) {
	if content.IsObject() {
		data, err := unwrapBase64(content)
		if err != nil {
			return none, err
		}
		return p.fromBytes(data, shape)
	}
	if p.kind == tensor.Bytes && content.IsArray() {
		if items, _ := content.Items(""); len(items) > 0 && items[0].IsObject() {
			return p.readBlobs(items, shape)
		}
	}
	data, count, err := content.Elements(p.kind)
	if err != nil {
		return none, err
	}
	return p.fromElements(data, count, shape)
}

// readBlobs reads BYTES elements that are each {"b64": ...}, such as image files.
func (p *port) readBlobs(items []codec.Value, shape tensor.Shape) (tensor.Tensor, error) {
	var data []byte
	for i, item := range items {
		element, err := unwrapBase64(item)
		if err != nil {
			return tensor.Tensor{}, fmt.Errorf("element %d: %w", i, err)
		}
		data = tensor.AppendString(data, element)
	}
	return p.fromElements(data, int64(len(items)), shape)
}

func unwrapBase64(object codec.Value) ([]byte, error) {
	const form = `{"b64": "..."}`
	members, err := object.Members(form)
	if err != nil {
		return nil, err
	}
	if len(members) != 1 || members[0].Key != "b64" {
		return nil, errors.New("expected an object to be " + form)
	}
	return decodeBase64(members[0].Value)
}

func decodeBase64(value codec.Value) ([]byte, error) {
	text, err := value.Text(`a string for "b64"`)
	if err != nil {
		return nil, err
	}
	data, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(text, "=\r\n"))
	if err != nil {
		return nil, fmt.Errorf(`"b64": %w`, err)
	}
	return data, nil
}
