package worker

import (
	"encoding/json"
	"strconv"

	"neso/internal/gpu"
	"neso/internal/infer"
	"neso/internal/tensor"
)

// A message is a request or a response, as it travels.
type message struct {
	id      uint64
	final   bool
	tensors []tensor.Tensor
	outputs []infer.RequestedOutput
	extras  *extras // nil if there are none
}

const (
	messageHeaderSize = 24
	tensorRecordSize  = 16
)

// appendMessage copies m's tensors, into the frame or into segments.
func (l *Link) appendMessage(out []byte, m message) ([]byte, error) {
	start := len(out)
	records := start + messageHeaderSize
	out = append(out, make([]byte, messageHeaderSize+tensorRecordSize*len(m.tensors))...)
	le.PutUint64(out[start:], m.id)
	if m.final {
		out[start+8] = 1
	}
	le.PutUint32(out[start+20:], uint32(len(m.tensors)))

	mark := len(out)
	out = appendLayout(out, m)
	le.PutUint32(out[start+12:], uint32(len(out)-mark))
	if m.extras != nil {
		encoded, _ := json.Marshal(m.extras) // its fields all encode
		out = append(out, encoded...)
		le.PutUint32(out[start+16:], uint32(len(encoded)))
	}
	out = pad(out)

	for i := range m.tensors {
		t, record := &m.tensors[i], records+i*tensorRecordSize
		le.PutUint64(out[record:], uint64(len(t.Data)))
		var segment uint64
		var err error
		data := t.Data
		if t.OnDevice() {
			if segment = l.outbox.putOnDevice(t); segment == 0 {
				data = make([]byte, len(data))
				err = gpu.Read(data, t)
			}
		}
		switch {
		case segment != 0 || err != nil:
		case len(data) <= maxInlineSize:
			out = pad(append(out, data...))
		default:
			segment, err = l.outbox.put(data)
		}
		le.PutUint64(out[record+8:], segment)
		if err != nil {
			for earlier := records; earlier < record; earlier += tensorRecordSize {
				l.outbox.release(le.Uint64(out[earlier+8:]))
			}
			return out[:start], err
		}
	}
	return out, nil
}

// A layout is the part of a message that repeats from one to the next.
type layout struct {
	Tensors []struct {
		Name  string       `json:"name"`
		Type  string       `json:"type"`
		Shape tensor.Shape `json:"shape"`
	} `json:"tensors"`
	Outputs []string `json:"outputs"`
}

func appendLayout(out []byte, m message) []byte {
	out = append(out, `{"tensors":[`...)
	for i := range m.tensors {
		t := &m.tensors[i]
		out = appendJSONString(append(comma(out, i), `{"name":`...), t.Name)
		out = append(append(append(out, `,"type":"`...), t.Type.String()...), `","shape":[`...)
		for j, dim := range t.Shape {
			out = strconv.AppendInt(comma(out, j), dim, 10)
		}
		out = append(out, "]}"...)
	}
	out = append(out, `],"outputs":[`...)
	for i, output := range m.outputs {
		out = appendJSONString(comma(out, i), output.Name)
	}
	return append(out, "]}"...)
}

func comma(out []byte, index int) []byte {
	if index > 0 {
		return append(out, ',')
	}
	return out
}

func appendJSONString(out []byte, text string) []byte {
	for i := range len(text) {
		if c := text[i]; c < ' ' || c > '~' || c == '"' || c == '\\' {
			encoded, _ := json.Marshal(text) // any string encodes
			return append(out, encoded...)
		}
	}
	return append(append(append(out, '"'), text...), '"')
}

// maxLayouts bounds the cache for a model whose shapes never repeat.
const maxLayouts = 1024

func (l *Link) parseLayout(text []byte) (*layout, error) {
	if known := l.layouts[string(text)]; known != nil {
		return known, nil
	}
	parsed := &layout{}
	if len(text) > 0 && json.Unmarshal(text, parsed) != nil {
		return nil, errMalformed
	}
	if len(l.layouts) == maxLayouts {
		clear(l.layouts)
	}
	l.layouts[string(text)] = parsed
	return parsed, nil
}

// readMessage returns tensors that are the caller's to check and release, even with an error.
func (l *Link) readMessage(c *cursor) (m message, err error) {
	m.id, m.final = c.uint64(), c.uint32() == 1
	layoutSize, extrasSize, count := uint64(c.uint32()), uint64(c.uint32()), uint64(c.uint32())
	records := cursor{rest: c.bytes(count * tensorRecordSize)}
	text := c.paddedBytes(layoutSize + extrasSize)
	if c.short {
		return m, errMalformed
	}
	shapes, err := l.parseLayout(text[:layoutSize])
	if err != nil || uint64(len(shapes.Tensors)) != count {
		return m, errMalformed
	}
	if extrasSize > 0 && json.Unmarshal(text[layoutSize:], &m.extras) != nil {
		return m, errMalformed
	}
	for _, name := range shapes.Outputs {
		m.outputs = append(m.outputs, infer.RequestedOutput{Name: name})
	}

	m.tensors = make([]tensor.Tensor, count)
	for i, described := range shapes.Tensors {
		t := &m.tensors[i]
		t.Name, t.Type, t.Shape = described.Name, tensor.ParseDataType(described.Type), described.Shape
		if size, segment := records.uint64(), records.uint64(); segment == 0 {
			t.Data = c.paddedBytes(size)
		} else if err := l.inbox.lend(t, segment, size); err != nil {
			return m, err
		}
	}
	if c.short {
		return m, errMalformed
	}
	return m, nil
}
