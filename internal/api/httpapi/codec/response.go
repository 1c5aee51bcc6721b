package codec

import (
	"fmt"
	"slices"
	"strconv"

	"neso/internal/infer"
	"neso/internal/tensor"
)

// AppendResponse appends the answer to the request that d last decoded: JSON,
// then the outputs that the caller wanted as binary. It also returns the length
// of the JSON.
func (d *Decoder) AppendResponse(dst []byte, r *infer.Request, response *infer.Response) (_ []byte, jsonLength int, err error) {
	dst, err = reserve(dst, response, func(t *tensor.Tensor) int {
		if d.wantsBinary(t.Name) {
			return len(t.Data)
		}
		return sizeInJSON(t)
	})
	if err != nil {
		return dst, 0, err
	}
	start := len(dst)
	dst, binarySize, err := d.appendJSON(dst, r, response, nil)
	if err != nil {
		return dst, 0, err
	}
	jsonLength = len(dst) - start

	dst = slices.Grow(dst, binarySize)
	for i := range response.Outputs {
		if t := &response.Outputs[i]; d.wantsBinary(t.Name) {
			dst = append(dst, t.Data...)
		}
	}
	return dst, jsonLength, nil
}

// Decoded is the size of the tensors that d has made, in memory of its own.
func (d *Decoder) Decoded() int { return len(d.arena) }

// appendJSON leaves gaps for large outputs, if it is given a list for them.
func (d *Decoder) appendJSON(dst []byte, r *infer.Request, response *infer.Response, gaps *[]gap) (_ []byte, binarySize int, err error) {
	dst = append(dst, '{')
	if r.ID != "" {
		dst = append(AppendString(append(dst, `"id":`...), r.ID), ',')
	}
	dst = AppendString(append(dst, `"model_name":`...), r.Model)
	dst = strconv.AppendInt(append(dst, `,"model_version":"`...), r.Version, 10)
	dst = append(dst, `",`...)
	if len(response.Parameters) > 0 {
		dst = append(appendParameters(append(dst, `"parameters":`...), response.Parameters), ',')
	}

	dst = append(dst, `"outputs":[`...)
	for i := range response.Outputs {
		t := &response.Outputs[i]
		dst = AppendString(append(dst, `{"name":`...), t.Name)
		dst = append(append(dst, `,"datatype":"`...), t.Type.String()...)
		dst = append(dst, `","shape":[`...)
		for _, dim := range t.Shape {
			dst = append(strconv.AppendInt(dst, dim, 10), ',')
		}
		dst = closeList(dst, ']')
		switch {
		case d.wantsBinary(t.Name):
			dst = strconv.AppendInt(append(dst, `,"parameters":{"binary_data_size":`...), int64(len(t.Data)), 10)
			dst = append(dst, '}')
			binarySize += len(t.Data)
		case d.inRegion(t.Name):
		case gaps != nil && unprinted(t):
			dst = append(dst, `,"data":[]`...)
			*gaps = append(*gaps, gap{len(dst) - 1, t})
		default:
			if dst, err = appendData(append(dst, `,"data":`...), t); err != nil {
				return dst, 0, err
			}
		}
		dst = append(dst, "},"...)
	}
	return append(closeList(dst, ']'), '}'), binarySize, nil
}

// wantsBinary follows Triton: binary_data_output counts only if no output is listed.
func (d *Decoder) wantsBinary(output string) bool {
	if len(d.outputs) == 0 {
		return d.binaryByDefault
	}
	return slices.Contains(d.binaryOutputs, output)
}

// inRegion reports whether the caller has the output in shared memory.
func (d *Decoder) inRegion(output string) bool {
	for i := range d.spans {
		if span := &d.spans[i]; span.Output && d.outputs[span.Index].Name == output {
			return true
		}
	}
	return false
}

func appendParameters(dst []byte, parameters infer.Parameters) []byte {
	dst = append(dst, '{')
	for _, p := range parameters {
		dst = append(appendParameter(dst, p), ',')
	}
	return closeList(dst, '}')
}

func appendParameter(dst []byte, p infer.Parameter) []byte {
	dst = append(AppendString(dst, p.Key), ':')
	switch value := p.Value.(type) {
	case bool, int64, uint64:
		return fmt.Append(dst, value)
	case float64:
		return appendFloat64(dst, value)
	default:
		return AppendString(dst, fmt.Sprint(value))
	}
}
