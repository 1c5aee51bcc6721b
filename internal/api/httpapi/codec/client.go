package codec

import (
	"fmt"
	"math"
	"strconv"

	"neso/internal/infer"
	"neso/internal/tensor"
)

// AppendRequestHead begins a client's request. It is apart from the rest so that
// parameters can change from call to call while the tensors are encoded once.
func AppendRequestHead(dst []byte, parameters infer.Parameters) []byte {
	dst = append(dst, '{')
	if len(parameters) == 0 {
		return dst
	}
	return append(appendParameters(append(dst, `"parameters":`...), parameters), ',')
}

// AppendRequestTail ends the JSON of a client's request. If binaryInputs is set,
// the inputs' data must follow it.
func AppendRequestTail(dst []byte, inputs []tensor.Tensor, binaryInputs bool, outputs []infer.RequestedOutput, binaryOutputs bool) (_ []byte, err error) {
	dst = append(dst, `"inputs":[`...)
	for i := range inputs {
		t := &inputs[i]
		dst = AppendString(append(dst, `{"name":`...), t.Name)
		dst = fmt.Appendf(dst, `,"datatype":"%v","shape":%v`, t.Type, t.Shape)
		if binaryInputs {
			dst = strconv.AppendInt(append(dst, `,"parameters":{"binary_data_size":`...), int64(len(t.Data)), 10)
			dst = append(dst, '}')
		} else if dst, err = appendData(append(dst, `,"data":`...), t); err != nil {
			return nil, fmt.Errorf("input %s is not UTF-8, so JSON cannot carry it; send binary tensors, or use gRPC", infer.Quote(t.Name))
		}
		dst = append(dst, "},"...)
	}
	dst = closeList(dst, ']')
	if len(outputs) > 0 {
		dst = append(dst, `,"outputs":[`...)
		for _, output := range outputs {
			dst = AppendString(append(dst, `{"name":`...), output.Name)
			var parameters infer.Parameters
			if binaryOutputs {
				parameters = append(parameters, infer.Parameter{Key: "binary_data", Value: true})
			}
			if output.Classes > 0 {
				parameters = append(parameters, infer.Parameter{Key: "classification", Value: output.Classes})
			}
			if len(parameters) > 0 {
				dst = appendParameters(append(dst, `,"parameters":`...), parameters)
			}
			dst = append(dst, "},"...)
		}
		dst = closeList(dst, ']')
	}
	return append(dst, '}'), nil
}

// AppendGenerateRequest appends a client's request to a generate route, which carries no shapes.
func AppendGenerateRequest(dst []byte, id string, inputs []tensor.Tensor, parameters infer.Parameters) (_ []byte, err error) {
	dst = AppendRequestHead(dst, parameters)
	if id != "" {
		dst = append(AppendString(append(dst, `"id":`...), id), ',')
	}
	for i := range inputs {
		t := &inputs[i]
		if dst, err = appendData(append(AppendString(dst, t.Name), ':'), t); err != nil {
			return nil, fmt.Errorf("input %s is not UTF-8, so JSON cannot carry it; use gRPC", infer.Quote(t.Name))
		}
		dst = append(dst, ',')
	}
	return closeList(dst, '}'), nil
}

// DecodeOutputs reads the outputs from a response's JSON and the binary tensors
// after it, to which they may refer.
func DecodeOutputs(text, binary []byte) ([]tensor.Tensor, error) {
	d := Decoder{scanner: scanner{text: text}, binary: binary, limit: math.MaxInt64, room: math.MaxInt64}
	for more := d.object("an object with 'outputs'"); more; more = d.more('}') {
		if string(d.key()) != "outputs" || d.peek() != '[' {
			d.skip()
			continue
		}
		for more := d.array("an array for 'outputs'"); more; more = d.more(']') {
			d.tensor("output")
		}
	}
	return d.inputs, d.err
}
