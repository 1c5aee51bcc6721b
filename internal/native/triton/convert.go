package triton

import (
	"math"
	"strings"

	"neso/internal/infer"
	"neso/internal/tensor"
)

// appendParameters borrows the parameters' strings.
func appendParameters(out []cParameter, parameters infer.Parameters) []cParameter {
	for _, p := range parameters {
		converted := cParameter{key: p.Key}
		switch value := p.Value.(type) {
		case string:
			converted.kind, converted.text = parameterString, value
		case int64:
			converted.kind, converted.bits = parameterInt, uint64(value)
		case uint64:
			converted.kind, converted.bits = parameterUint, value
		case bool:
			converted.kind, converted.bits = parameterBool, flag(value)
		case float64:
			converted.kind, converted.bits = parameterDouble, math.Float64bits(value)
		}
		out = append(out, converted)
	}
	return out
}

// parametersFrom copies. Bytes become a string.
func parametersFrom(parameters list[cParameter]) (out infer.Parameters) {
	for _, p := range parameters.items() {
		var value any
		switch p.kind {
		case parameterInt:
			value = int64(p.bits)
		case parameterUint:
			value = p.bits
		case parameterBool:
			value = p.bits != 0
		case parameterDouble:
			value = math.Float64frombits(p.bits)
		case parameterString, parameterBytes:
			value = strings.Clone(p.text)
		}
		out = append(out, infer.Parameter{Key: strings.Clone(p.key), Value: value})
	}
	return out
}

// tensorOf borrows all of t.
func tensorOf(t *tensor.Tensor) cTensor {
	converted := cTensor{name: t.Name, dataType: uint64(t.Type), shape: listOf(t.Shape), buffer: cBuffer{data: listOf(t.Data)}}
	if t.OnDevice() {
		converted.buffer.memoryType, converted.buffer.device = memoryGPU, int64(t.Place().Device)
	}
	return converted
}

// view borrows the buffer, as a tensor's bytes.
func (b *cBuffer) view() tensor.Tensor {
	t := tensor.Tensor{Data: b.data.items()}
	if b.memoryType == memoryGPU && len(t.Data) > 0 {
		t.Block = tensor.NewBlock(tensor.Place{Memory: tensor.Device, Device: int(b.device)}, func() {})
	}
	return t
}

// view borrows the tensor's name, shape and bytes.
func (c *cTensor) view() tensor.Tensor {
	t := c.buffer.view()
	t.Name, t.Type, t.Shape = c.name, tensor.DataType(c.dataType), c.shape.items()
	return t
}
