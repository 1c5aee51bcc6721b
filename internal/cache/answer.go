package cache

import (
	"slices"
	"strings"
	"unsafe"

	"neso/internal/gpu"
	"neso/internal/infer"
	"neso/internal/tensor"
)

// An answer is a successful response, all on Go's heap. It is immutable, so hits
// share its bytes.
type answer struct {
	outputs    []tensor.Tensor
	parameters infer.Parameters
}

// copyAnswer leaves the response to its owner.
func copyAnswer(response *infer.Response) (_ *answer, err error) {
	a := &answer{make([]tensor.Tensor, len(response.Outputs)), slices.Clone(response.Parameters)}
	for i := range response.Outputs {
		if a.outputs[i], err = copyToHeap(&response.Outputs[i]); err != nil {
			return nil, err
		}
	}
	for i, p := range a.parameters {
		a.parameters[i].Key = strings.Clone(p.Key)
		if text, ok := p.Value.(string); ok {
			a.parameters[i].Value = strings.Clone(text)
		}
	}
	return a, nil
}

func copyToHeap(t *tensor.Tensor) (tensor.Tensor, error) {
	own := tensor.Tensor{Name: strings.Clone(t.Name), Type: t.Type, Shape: slices.Clip(slices.Clone(t.Shape))}
	if t.OnDevice() {
		moved, err := gpu.CopyTo(nil, t)
		own.Data = moved.Data
		return own, err
	}
	own.Data = slices.Clip(slices.Clone(t.Data))
	return own, nil
}

func (a *answer) response() infer.Response {
	return infer.Response{Outputs: slices.Clone(a.outputs), Parameters: slices.Clone(a.parameters), Final: true}
}

// entryOverhead is what an entry takes besides its tensors and parameters: the
// answer, its place in a list, and its key in a map that is half empty.
const entryOverhead = 256

func (a *answer) size() int64 {
	size := entryOverhead
	for i := range a.outputs {
		t := &a.outputs[i]
		size += int(unsafe.Sizeof(*t)) + len(t.Name) + len(tensor.AsBytes(t.Shape)) + len(t.Data)
	}
	for _, p := range a.parameters {
		text, _ := p.Value.(string)
		size += int(unsafe.Sizeof(p)+unsafe.Sizeof(text)) + len(p.Key) + len(text)
	}
	return int64(size)
}
