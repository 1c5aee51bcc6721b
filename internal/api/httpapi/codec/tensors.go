package codec

import (
	"neso/internal/infer"
	"neso/internal/shm"
	"neso/internal/tensor"
)

// tensor reads one entry of a request's 'inputs' or of a response's 'outputs'.
func (d *Decoder) tensor(role string) {
	start := d.pos
	d.inputs = append(d.inputs, tensor.Tensor{})
	t := &d.inputs[len(d.inputs)-1]
	var seen struct{ name, datatype, shape, data, parameters bool }
	var parameters tensorParameters
	deferred := 0 // where the data begins, if it came before what describes it

	for more := d.object("an object"); more; more = d.more('}') {
		key := d.key()
		if d.word("null") {
			continue
		}
		switch string(key) {
		case "name":
			d.once(&seen.name, "name")
			t.Name = d.names.String(d.str("a string for 'name'"))
		case "datatype":
			d.once(&seen.datatype, "datatype")
			t.Type = d.dataType()
		case "shape":
			d.once(&seen.shape, "shape")
			t.Shape = d.shape()
		case "parameters":
			d.once(&seen.parameters, "parameters")
			parameters = d.tensorParameters()
		case "data":
			d.once(&seen.data, "data")
			if seen.name && seen.datatype && seen.shape {
				d.data(t)
			} else {
				deferred = d.pos
				d.skip()
			}
		default:
			d.skip()
		}
	}

	switch {
	case d.err != nil:
	case !seen.name:
		d.fail("'name' is missing")
	case !seen.datatype:
		d.fail("'datatype' is missing; expected one of %s", tensor.DataTypeNames)
	case !seen.shape:
		d.fail("'shape' is missing; expected the dimensions, such as [1,16]")
	case parameters.shared && (seen.data || parameters.sized):
		d.fail("expected only one of 'data' and the parameters binary_data_size and shared_memory_region")
	case parameters.shared:
		parameters.span.Index = len(d.inputs) - 1
		d.spans = append(d.spans, parameters.span)
	case seen.data && parameters.sized:
		d.fail("expected either 'data' or the parameter binary_data_size, got both")
	case parameters.sized:
		d.takeBinary(t, parameters.size)
	case !seen.data:
		d.fail("expected either 'data' or the parameter binary_data_size, got neither")
	case deferred > 0:
		end := d.pos
		d.pos = deferred
		d.data(t)
		d.pos = max(d.pos, end)
	}
	if d.err != nil && !seen.name {
		t.Name = findName(d.text[start:])
	}
	d.withinTensor(role, t.Name, len(d.inputs)-1)
}

// findName looks for the name of a tensor that failed before its name was read.
func findName(object []byte) string {
	s := scanner{text: object}
	for more := s.object(""); more; more = s.more('}') {
		if string(s.key()) == "name" {
			return string(s.str(""))
		}
		s.skip()
	}
	return ""
}

func (d *Decoder) dataType() tensor.DataType {
	name := d.str("a string for 'datatype'")
	kind := tensor.ParseDataType(string(name))
	if kind == tensor.Invalid {
		d.fail("expected one of %s for 'datatype', got %s", tensor.DataTypeNames, infer.Quote(string(name)))
	}
	return kind
}

func (d *Decoder) shape() tensor.Shape {
	start := len(d.dims)
	for more := d.array("an array for 'shape'"); more; more = d.more(']') {
		if len(d.dims)-start == tensor.MaxRank {
			d.fail("'shape' has more than %d dimensions", tensor.MaxRank)
			break
		}
		d.dims = append(d.dims, d.natural("a whole number from 0 in 'shape'"))
	}
	return d.dims[start:len(d.dims):len(d.dims)]
}

// takeBinary gives t the next size bytes of the binary tensors.
func (d *Decoder) takeBinary(t *tensor.Tensor, size int64) {
	if size > int64(len(d.binary)) {
		d.fail("expected %d bytes after the JSON, as binary_data_size says, got %d; the header %s must give the length of the JSON alone",
			size, len(d.binary), HeaderLength)
		return
	}
	t.Data, d.binary = d.binary[:size:size], d.binary[size:]
}

// output reads one entry of 'outputs'.
func (d *Decoder) output() {
	var name string
	var seen struct{ name, parameters bool }
	var parameters tensorParameters
	for more := d.object(`an object such as {"name":...}`); more; more = d.more('}') {
		key := d.key()
		if d.word("null") {
			continue
		}
		switch string(key) {
		case "name":
			d.once(&seen.name, "name")
			name = d.names.String(d.str("a string for 'name'"))
		case "parameters":
			d.once(&seen.parameters, "parameters")
			parameters = d.tensorParameters()
		default:
			d.skip()
		}
	}
	if !seen.name {
		d.fail("'name' is missing")
	}
	if parameters.shared {
		parameters.span.Output, parameters.span.Index = true, len(d.outputs)
		d.spans = append(d.spans, parameters.span)
	}
	d.withinTensor("output", name, len(d.outputs))
	d.outputs = append(d.outputs, infer.RequestedOutput{Name: name, Classes: parameters.classes})
	if parameters.binary && !parameters.shared {
		d.binaryOutputs = append(d.binaryOutputs, name)
	}
}

// tensorParameters are the parameters of an input or output that mean something
// here. Clients of other KServe servers send more, such as content_type.
type tensorParameters struct {
	size, classes         int64
	sized, binary, shared bool
	span                  shm.Span
}

func (d *Decoder) tensorParameters() (p tensorParameters) {
	for more := d.object("an object for 'parameters'"); more; more = d.more('}') {
		key := d.key()
		if d.word("null") {
			continue
		}
		switch string(key) {
		case "binary_data_size":
			p.size, p.sized = d.natural("a whole number from 0 for 'binary_data_size'"), true
		case "binary_data":
			p.binary = d.boolean("true or false for 'binary_data'")
		case "classification":
			p.classes = d.natural("a whole number from 0 for 'classification'")
		case shm.RegionKey:
			p.span.Region, p.shared = d.names.String(d.str("a string for 'shared_memory_region'")), true
		case shm.OffsetKey:
			p.span.Offset = uint64(d.natural("a whole number from 0 for 'shared_memory_offset'"))
		case shm.SizeKey:
			p.span.Size, p.span.HasSize = uint64(d.natural("a whole number from 0 for 'shared_memory_byte_size'")), true
		default:
			d.skip()
		}
	}
	return p
}

// withinTensor names the tensor in an error: by its place if it has no name.
func (d *Decoder) withinTensor(role, name string, index int) {
	switch {
	case d.err == nil:
	case name == "":
		d.within("%ss[%d]", role, index)
	default:
		d.within("%s %s", role, infer.Quote(name))
	}
}
