package codec

import (
	"math"

	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/tensor"
)

// DecodeRaw makes body the one input of a raw request, with the name, type and
// shape that the model's configuration implies. Every output will be binary.
// r refers to body and to d's memory until Reset.
func (d *Decoder) DecodeRaw(r *infer.Request, body []byte, cfg *pb.ModelConfig) error {
	const hint = "a raw request (" + HeaderLength + ": 0)"
	if count := len(cfg.GetInput()); count != 1 {
		return infer.Invalidf("%s needs a model with one input, and this has %d; describe the inputs in JSON", hint, count)
	}
	input := cfg.GetInput()[0]
	if cfg.GetMaxBatchSize() > 0 {
		d.dims = append(d.dims, 1)
	}
	d.dims = append(d.dims, input.GetDims()...)
	t := tensor.Tensor{Name: input.GetName(), Type: tensor.DataType(input.GetDataType()), Shape: d.dims, Data: body}

	declared := tensor.Shape(input.GetDims())
	variable, variables := 0, 0
	for i, dim := range t.Shape {
		if dim == tensor.Variable {
			t.Shape[i], variable = 1, i
			variables++
		}
	}
	count, _ := t.Shape.Elements()
	step := count * int64(t.Type.Size())
	switch {
	case variables > 1:
		d.fail("%s needs at most one variable dimension, and the model has %v; give the shape in JSON", hint, declared)
	case t.Type == tensor.Bytes && count != 1:
		d.fail("%s carries one BYTES element, and the model expects %v; describe the input in JSON", hint, declared)
	case t.Type == tensor.Bytes && len(body) > math.MaxUint32:
		d.fail("a BYTES element holds at most %d bytes, got %d", math.MaxUint32, len(body))
	case t.Type == tensor.Bytes:
		d.arena = tensor.AppendString(d.arena, body)
		t.Data = d.arena
	case variables == 0 || step == 0:
		if int64(len(body)) != step {
			d.fail("expected %d bytes for %v of shape %v, got %d", step, t.Type, declared, len(body))
		}
	case int64(len(body))%step != 0:
		d.fail("expected a multiple of %d bytes for %v of shape %v, got %d", step, t.Type, declared, len(body))
	default:
		t.Shape[variable] = int64(len(body)) / step
	}
	d.withinTensor("input", t.Name, 0)
	d.inputs, d.binaryByDefault = append(d.inputs, t), true
	r.Inputs = d.inputs
	return d.err
}
