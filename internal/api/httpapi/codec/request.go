package codec

import (
	"bytes"
	"math"

	"neso/internal/api"
	"neso/internal/infer"
	"neso/internal/shm"
	"neso/internal/tensor"
)

// HeaderLength is the HTTP header that sizes the JSON before binary tensors.
const HeaderLength = "Inference-Header-Content-Length"

const byteOrderMark = "\ufeff"

// TooLarge is the error for input over the limit. The subject ends with its verb.
func TooLarge(subject string, limit int64) error {
	return infer.Invalidf(
		"%s larger than the limit of %d bytes; send less at once, or raise --http-max-input-size", subject, limit)
}

// A Decoder reads one request at a time, into memory that it reuses. The zero
// value is ready.
type Decoder struct {
	scanner
	names   Names
	binary  []byte // the binary tensors that no input has taken yet
	limit   int64
	room    int64 // what is left of limit for decoded tensors
	arena   []byte
	dims    []int64
	inputs  []tensor.Tensor
	outputs []infer.RequestedOutput
	spans   []shm.Span

	// How the caller wants its outputs.
	binaryByDefault bool
	binaryOutputs   []string
}

// Decode fills r's ID, inputs, outputs and parameters from a request's JSON and
// the binary tensors after it. Tensors in the JSON may decode to limit bytes in
// all. r refers to binary and to d's memory until Reset.
func (d *Decoder) Decode(r *infer.Request, text, binary []byte, limit int64) error {
	d.text, d.binary, d.limit, d.room = text, binary, limit, limit
	if bytes.HasPrefix(text, []byte(byteOrderMark)) {
		d.pos = len(byteOrderMark)
	}
	d.request(r)
	if d.peek(); d.pos < len(d.text) {
		d.expected("nothing more (binary tensors need the header " + HeaderLength + ")")
	}
	if len(d.binary) > 0 {
		d.fail("expected %d bytes after the JSON, the sum of the inputs' binary_data_size, got %d", len(binary)-len(d.binary), len(binary))
	}
	r.Inputs, r.Outputs = d.inputs, d.outputs
	return d.err
}

// Spans says which tensors of the last request are in shared memory. Such an input
// has no Data yet.
func (d *Decoder) Spans() []shm.Span { return d.spans }

// Reset ends the life of the last request, and readies d for the next.
func (d *Decoder) Reset() {
	clear(d.inputs)
	clear(d.outputs)
	clear(d.binaryOutputs)
	d.scanner = scanner{scratch: Recycle(d.scratch)}
	d.arena, d.dims = Recycle(d.arena), Recycle(d.dims)
	d.inputs, d.outputs, d.binaryOutputs = d.inputs[:0], d.outputs[:0], d.binaryOutputs[:0]
	d.binary, d.binaryByDefault, d.spans = nil, false, d.spans[:0]
}

// Recycle empties a buffer for reuse. It drops one that is huge, or large and
// mostly unused, so that small requests do not keep a large one's memory alive.
func Recycle[T any](buffer []T) []T {
	const small, huge = 32 << 10, 8 << 20
	if size := cap(buffer); size > huge || (size > small && size > 4*len(buffer)) {
		return nil
	}
	return buffer[:0]
}

func (d *Decoder) request(r *infer.Request) {
	var seen struct{ id, inputs, outputs, parameters bool }
	for more := d.object("an object with 'inputs', in UTF-8,"); more; more = d.more('}') {
		key := d.key()
		if d.word("null") {
			continue
		}
		switch string(key) {
		case "id":
			d.once(&seen.id, "id")
			r.ID = string(d.str("a string for 'id'"))
		case "inputs":
			d.once(&seen.inputs, "inputs")
			for more := d.array("an array for 'inputs'"); more && d.listable(len(d.inputs), "inputs"); more = d.more(']') {
				d.tensor("input")
			}
		case "outputs":
			d.once(&seen.outputs, "outputs")
			for more := d.array("an array for 'outputs'"); more && d.listable(len(d.outputs), "outputs"); more = d.more(']') {
				d.output()
			}
		case "parameters":
			d.once(&seen.parameters, "parameters")
			d.parameters(r)
		default:
			d.skip()
		}
	}
	if !seen.inputs {
		d.fail(`the request has no 'inputs'; expected {"inputs":[{"name":...,"datatype":...,"shape":[...],"data":[...]}]}`)
	}
}

// listable reports whether a list of count items may have one more.
func (d *Decoder) listable(count int, what string) bool {
	if count >= api.MaxListed {
		d.fail("the request has more than %d %s", api.MaxListed, what)
	}
	return count < api.MaxListed
}

func (d *Decoder) parameters(r *infer.Request) {
	for more := d.object("an object for 'parameters'"); more && d.listable(len(r.Parameters), "parameters"); more = d.more('}') {
		key := d.names.String(d.key())
		if d.word("null") {
			continue
		}
		if key == "binary_data_output" {
			d.binaryByDefault = d.boolean("true or false for 'binary_data_output'")
			continue
		}
		if d.err != nil {
			return
		}
		if value := d.scalar(); d.err != nil {
			d.within("parameter %s", infer.Quote(key))
		} else if err := r.SetParameter(key, value); err != nil {
			d.failWith(err)
		}
	}
}

// scalar reads a parameter's value.
func (d *Decoder) scalar() any {
	const what = "a string, a number, true or false"
	var n number
	if d.peek() == '"' {
		return string(d.str(what))
	}
	if !d.number(&n) {
		return d.boolean(what)
	}
	if n.integral {
		if value, ok := n.integer(-math.MinInt64, math.MaxUint64); ok {
			if n.negative || value <= math.MaxInt64 {
				return int64(value)
			}
			return value
		}
	} else if value, ok := n.float64(); ok {
		return value
	}
	d.pos -= len(n.text)
	d.expected("a number that fits 64 bits")
	return nil
}
