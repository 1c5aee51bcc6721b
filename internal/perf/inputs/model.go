package inputs

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/spelling"
	"neso/internal/tensor"
)

// A model is what must be known to make requests.
type model struct {
	ports     []port
	outputs   []string
	batchSize int
	notes     []string
}

// A port is one of a model's inputs.
type port struct {
	name string
	kind tensor.DataType
	// dims is the declared shape, and given that of --shape or nil. Neither has the batch dimension.
	dims, given tensor.Shape
	batched     bool // a request puts a batch dimension before dims
	// open marks an input of a model that declares no batching, whose first
	// dimension has any size and so may count rows.
	open                  bool
	optional, shapeTensor bool
}

func describe(metadata *pb.ModelMetadataResponse, config *pb.ModelConfig, shapes map[string]tensor.Shape, batchSize int) (*model, error) {
	m := &model{batchSize: batchSize}
	limit := int(config.GetMaxBatchSize())
	for _, input := range metadata.GetInputs() {
		p := port{name: input.GetName(), kind: tensor.ParseDataType(input.GetDatatype()), dims: input.GetShape()}
		if !p.kind.Valid() {
			return nil, fmt.Errorf("input %s has the datatype %s, which is not one of %s", infer.Quote(p.name), infer.Quote(input.GetDatatype()), tensor.DataTypeNames)
		}
		if limit > 0 && len(p.dims) > 0 {
			p.dims, p.batched = p.dims[1:], true
		}
		for _, declared := range config.GetInput() {
			if declared.GetName() == p.name {
				p.optional, p.shapeTensor = declared.GetOptional(), declared.GetIsShapeTensor()
				if p.shapeTensor {
					p.dims, p.batched = declared.GetDims(), false
				}
			}
		}
		// A lone dimension of numbers is more likely a length than a count of rows.
		p.open = limit == 0 && !p.shapeTensor && len(p.dims) > 0 && p.dims[0] == tensor.Variable &&
			(len(p.dims) > 1 || config == nil || p.kind == tensor.Bytes)
		m.ports = append(m.ports, p)
	}
	for _, output := range metadata.GetOutputs() {
		m.outputs = append(m.outputs, output.GetName())
	}

	if len(m.ports) == 0 && config == nil {
		return nil, fmt.Errorf("the server's metadata lists no inputs; declare them in the model's settings on that server")
	}
	if limit > 0 && batchSize > limit {
		return nil, fmt.Errorf("a batch of %d is more than its max_batch_size of %d; lower -b", batchSize, limit)
	}
	if limit == 0 && batchSize > 1 && (len(m.ports) == 0 || slices.ContainsFunc(m.ports, func(p port) bool { return !p.open })) {
		return nil, fmt.Errorf("it does not take batches, so a request cannot have %d rows; drop -b", batchSize)
	}
	for _, name := range slices.Sorted(maps.Keys(shapes)) {
		p, err := m.port(name)
		if err == nil {
			p.given, err = p.fit(shapes[name])
		}
		if err != nil {
			return nil, fmt.Errorf("--shape: %w", err)
		}
	}
	return m, nil
}

func (m *model) note(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(m.notes, note) {
		m.notes = append(m.notes, note)
	}
}

func (m *model) port(name string) (*port, error) {
	var names []string
	for i := range m.ports {
		if m.ports[i].name == name {
			return &m.ports[i], nil
		}
		names = append(names, m.ports[i].name)
	}
	if nearest := spelling.Nearest(name, names); nearest != "" {
		return nil, fmt.Errorf("there is no input %s; did you mean %s?", infer.Quote(name), infer.Quote(nearest))
	}
	return nil, fmt.Errorf("there is no input %s; the inputs are %s", infer.Quote(name), quoteAll(names))
}

func quoteAll(names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = infer.Quote(name)
	}
	return strings.Join(quoted, ", ")
}

// fit checks a user's shape, and returns it with the rank of dims. A dimension
// for a single row is put in or taken out, as there is no doubt what is meant.
func (p *port) fit(shape tensor.Shape) (tensor.Shape, error) {
	fitted := append(tensor.Shape{}, shape...)
	switch {
	case p.open && len(shape) == len(p.dims)-1:
		fitted = slices.Insert(fitted, 0, 1)
	case p.batched && len(shape) == len(p.dims)+1 && shape[0] == 1:
		fitted = fitted[1:]
	}
	if !fitted.Fits(p.dims) {
		hint := ""
		if p.batched && len(shape) > len(p.dims) {
			hint = "; leave out the batch dimension, which -b sets"
		}
		return nil, fmt.Errorf("input %s has the shape %v, which %v does not fit%s", infer.Quote(p.name), p.dims, shape, hint)
	}
	if _, ok := fitted.Elements(); !ok {
		return nil, fmt.Errorf("the shape %v of input %s has too many elements", shape, infer.Quote(p.name))
	}
	return fitted, nil
}

// usual returns the shape of one sample when its data does not say. Some dimensions may be open.
func (p *port) usual() tensor.Shape {
	switch {
	case p.given != nil:
		return p.given
	case p.open:
		return append(tensor.Shape{1}, p.dims[1:]...)
	default:
		return p.dims
	}
}

// flag writes the --shape that p lacks, with N for each size to choose.
func (p *port) flag() string {
	var sizes []string
	for _, size := range p.usual() {
		sizes = append(sizes, strings.Replace(strconv.FormatInt(size, 10), "-1", "N", 1))
	}
	name := p.name
	if strings.Trim(name, letters+"_-./:") != "" {
		name = infer.Quote(name)
	}
	return "--shape " + name + ":" + strings.Join(sizes, ",")
}

// tensor returns one sample of the input.
func (p *port) tensor(shape tensor.Shape, data []byte) tensor.Tensor {
	if p.batched {
		shape = append(tensor.Shape{1}, shape...)
	}
	return tensor.Tensor{Name: p.name, Type: p.kind, Shape: shape, Data: data}
}

// ParseShapes reads the values of --shape, such as "IMAGE:3,224,224".
func ParseShapes(flags []string) (map[string]tensor.Shape, error) {
	shapes := map[string]tensor.Shape{}
	for _, flag := range flags {
		// Names may have colons, as TensorFlow's do.
		colon := strings.LastIndexByte(flag, ':')
		if colon <= 0 {
			return nil, fmt.Errorf("--shape %s: expected an input's name and its sizes, such as IMAGE:3,224,224", infer.Quote(flag))
		}
		name, shape := flag[:colon], tensor.Shape{}
		for field := range strings.SplitSeq(strings.Trim(flag[colon+1:], "[] "), ",") {
			size, err := strconv.ParseInt(strings.TrimSpace(field), 10, 64)
			if err != nil || size < 0 {
				return nil, fmt.Errorf("--shape %s: expected whole numbers from 0 with commas between them, got %s", infer.Quote(flag), infer.Quote(field))
			}
			shape = append(shape, size)
		}
		if earlier, ok := shapes[name]; ok && !slices.Equal(earlier, shape) {
			return nil, fmt.Errorf("--shape gives input %s both %v and %v; keep one", infer.Quote(name), earlier, shape)
		}
		shapes[name] = shape
	}
	return shapes, nil
}
