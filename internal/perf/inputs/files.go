package inputs

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"neso/internal/infer"
	"neso/internal/tensor"
)

// read returns the streams in JSON files and directories. Samples that belong
// to no stream make one together.
func (m *model) read(paths []string) ([][]sample, error) {
	var all contents
	for _, path := range paths {
		if err := m.readPath(path, &all); err != nil {
			return nil, fmt.Errorf("--input-data %s: %w", infer.Quote(path), err)
		}
	}
	if len(all.loose) > 0 {
		return append(all.streams, all.loose), nil
	}
	return all.streams, nil
}

type contents struct {
	loose   []sample
	streams [][]sample
}

func (m *model) readPath(path string, into *contents) error {
	info, err := os.Stat(path)
	if err != nil {
		return fmt.Errorf("%w; give a JSON file, a directory, zero or random", withoutPath(err))
	}
	if info.IsDir() {
		s, err := m.readDirectory(path)
		into.loose = append(into.loose, s)
		return err
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return withoutPath(err)
	}
	return m.readJSON(path, text, into)
}

// withoutPath drops the path from an error, where it would be repeated unescaped.
func withoutPath(err error) error {
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		return failure.Err
	}
	return err
}

// decodeText follows a byte-order mark, and leaves text without one as it is.
func decodeText(text []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(encoding.Nop.NewDecoder()), text)
	return text, err
}

// readDirectory reads one sample from a file an input: raw bytes, or a line an element for BYTES.
func (m *model) readDirectory(dir string) (sample, error) {
	files, err := os.ReadDir(dir)
	if err != nil {
		return nil, withoutPath(err)
	}
	found := map[string]tensor.Tensor{}
	for _, file := range files {
		name := file.Name()
		p, err := m.port(name)
		switch {
		case err == nil:
			if found[name], err = p.readFile(filepath.Join(dir, name)); err != nil {
				return nil, fmt.Errorf("input %s: %w", infer.Quote(name), err)
			}
		case slices.Contains(m.outputs, name):
			m.note("the expected outputs in %s are not checked", infer.Quote(dir))
		case !strings.HasPrefix(name, "."):
			return nil, fmt.Errorf("each file must be named after an input, but %w", err)
		}
	}
	return m.sample(found)
}

func (p *port) readFile(path string) (tensor.Tensor, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return tensor.Tensor{}, withoutPath(err)
	}
	if p.kind != tensor.Bytes {
		return p.fromBytes(data, nil)
	}
	text, err := decodeText(data)
	if err != nil {
		return tensor.Tensor{}, err
	}
	var elements []byte
	for line := range bytes.Lines(text) {
		elements = tensor.AppendString(elements, bytes.TrimSuffix(bytes.TrimSuffix(line, []byte("\n")), []byte("\r")))
	}
	return p.fromBytes(elements, nil)
}

// sample puts the user's tensors in order, and checks that none is missing.
func (m *model) sample(found map[string]tensor.Tensor) (sample, error) {
	var s sample
	for _, p := range m.ports {
		if t, ok := found[p.name]; ok {
			s = append(s, t)
		} else if !p.optional {
			return nil, fmt.Errorf("input %s (%v %v) is missing", infer.Quote(p.name), p.kind, p.dims)
		}
	}
	return s, nil
}

// fromBytes makes a tensor of data as it goes on the wire. shape may be nil.
func (p *port) fromBytes(data []byte, shape tensor.Shape) (tensor.Tensor, error) {
	if p.kind != tensor.Bytes {
		if len(data)%p.kind.Size() != 0 {
			return tensor.Tensor{}, fmt.Errorf("%d bytes are not a whole number of %v elements, of %d bytes each", len(data), p.kind, p.kind.Size())
		}
		return p.fromElements(data, int64(len(data)/p.kind.Size()), shape)
	}
	var count int64
	for rest := data; len(rest) > 0; count++ {
		var ok bool
		if _, rest, ok = tensor.CutString(rest); !ok {
			return tensor.Tensor{}, fmt.Errorf(`element %d is cut short; put a 4-byte little-endian length before each, or write [{"b64": ...}] for a whole element`, count)
		}
	}
	return p.fromElements(data, count, shape)
}

// fromElements makes a tensor of count elements. If shape is nil, --shape or the
// model gives it, and the count settles one dimension that they leave open.
func (p *port) fromElements(data []byte, count int64, shape tensor.Shape) (tensor.Tensor, error) {
	if shape == nil {
		shape = slices.Clone(p.usual())
		if p.open && p.given == nil && !slices.Contains(shape, tensor.Variable) {
			shape[0] = tensor.Variable
		}
	}
	wanted := shape.String()
	if open := slices.Index(shape, tensor.Variable); open >= 0 {
		shape[open] = 1
		others, ok := shape.Elements()
		if !ok {
			return tensor.Tensor{}, fmt.Errorf(`its %d elements do not settle the shape %v; add %s with a size for each N, or write {"content": [...], "shape": [...]}`, count, p.dims, p.flag())
		}
		if others == 0 || count%others != 0 {
			return tensor.Tensor{}, fmt.Errorf("expected a multiple of %d elements for the shape %s, got %d", others, wanted, count)
		}
		shape[open] = count / others
	}
	if want, _ := shape.Elements(); want != count {
		hint := ""
		if p.batched && want > 0 && count > want && count%want == 0 {
			hint = "; give one row at a time, and -b will batch them"
		}
		return tensor.Tensor{}, fmt.Errorf("expected %d elements for the shape %s, got %d%s", want, wanted, count, hint)
	}
	return p.tensor(shape, data), nil
}
