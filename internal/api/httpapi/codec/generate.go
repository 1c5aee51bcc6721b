package codec

import (
	"bytes"
	"slices"
	"strings"

	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/tensor"
)

// DecodeGenerate fills r from the body of a generate call: an object whose keys
// are the model's inputs, or else parameters. Its tensors may decode to limit bytes
// in all. r refers to d's memory until Reset.
func (d *Decoder) DecodeGenerate(r *infer.Request, text []byte, cfg *pb.ModelConfig, limit int64) error {
	d.text, d.limit, d.room = text, limit, limit
	if bytes.HasPrefix(text, []byte(byteOrderMark)) {
		d.pos = len(byteOrderMark)
	}
	var seen struct{ id, parameters bool }
	for more := d.object("an object with a key for each input, in UTF-8,"); more; more = d.more('}') {
		key := d.names.String(d.key())
		switch input := inputNamed(cfg, key); {
		case d.word("null"):
		case key == "parameters" && (input == nil || d.peek() == '{'):
			d.once(&seen.parameters, key)
			for more := d.object("an object for 'parameters'"); more; more = d.more('}') {
				if key := d.names.String(d.key()); !d.word("null") {
					d.member(r, key, cfg)
				}
			}
		case key == "id" && input == nil:
			d.once(&seen.id, key)
			r.ID = string(d.str("a string for 'id'"))
			r.Parameters = append(r.Parameters, infer.Parameter{Key: key, Value: r.ID})
		default:
			d.member(r, key, cfg)
		}
	}
	if d.peek(); d.pos < len(d.text) {
		d.expected("nothing more")
	}
	r.Inputs = d.inputs
	return d.err
}

func inputNamed(cfg *pb.ModelConfig, name string) *pb.ModelInput {
	for _, input := range cfg.GetInput() {
		if input.GetName() == name {
			return input
		}
	}
	return nil
}

// member reads the value of a key, as a tensor or as a parameter.
func (d *Decoder) member(r *infer.Request, key string, cfg *pb.ModelConfig) {
	switch input := inputNamed(cfg, key); {
	case d.err != nil:
	case input == nil:
		d.plainParameter(r, key)
	case tensor.Find(d.inputs, key) != nil:
		d.fail("input %s appears twice", infer.Quote(key))
	default:
		d.bareInput(input, cfg.GetMaxBatchSize() > 0)
		d.within("input %s", infer.Quote(key))
	}
}

// plainParameter passes every key on to the model. As in Triton, even those such as
// priority mean nothing to the scheduler here: engines for text have their own.
func (d *Decoder) plainParameter(r *infer.Request, key string) {
	if !d.listable(len(r.Parameters), "parameters") {
		return
	}
	switch value := d.scalar(); {
	case d.err != nil:
		d.within("%s names no input, so it is a parameter", infer.Quote(key))
	case strings.HasPrefix(key, "triton_"):
		d.failWith(r.SetParameter(key, value))
	default:
		r.Parameters = append(r.Parameters, infer.Parameter{Key: key, Value: value})
	}
}

// bareInput reads a scalar or an array, whose type and shape only the model gives.
func (d *Decoder) bareInput(input *pb.ModelInput, batched bool) {
	t := tensor.Tensor{Name: input.GetName(), Type: tensor.DataType(input.GetDataType())}
	count, read := int64(1), (*Decoder).loneElement
	if d.peek() == '[' {
		start := d.pos
		if count, read = d.elements(t.Type, 0), (*Decoder).elements; d.err != nil {
			return
		}
		d.pos = start
	}
	first := len(d.dims)
	if batched {
		d.dims = append(d.dims, tensor.Variable)
	}
	d.dims = append(d.dims, input.GetDims()...)
	if t.Shape = slices.Clip(d.dims[first:]); !fit(t.Shape, count) {
		d.fail("%d elements do not fill the shape %v", count, t.Shape)
		return
	}
	d.fill(&t, read)
	d.inputs = append(d.inputs, t)
}

func (d *Decoder) loneElement(kind tensor.DataType, _ int64) int64 {
	d.element(kind)
	return 1
}

// fit gives shape's last variable dimension the elements that the fixed ones leave
// over, and makes the others 1. If it reports false, shape is unchanged.
func fit(shape tensor.Shape, count int64) bool {
	for _, dim := range shape {
		if dim == tensor.Variable {
			continue
		}
		if dim <= 0 || count%dim != 0 {
			return false
		}
		count /= dim
	}
	for i, dim := range slices.Backward(shape) {
		if dim == tensor.Variable {
			shape[i], count = count, 1
		}
	}
	return count == 1
}
