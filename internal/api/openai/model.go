package openai

import (
	"encoding/binary"
	"math"
	"slices"
	"sync"

	"neso/internal/infer"
	"neso/internal/llm"
	"neso/internal/pb"
	"neso/internal/tensor"
)

// A model is a held version, and makes tensors in the forms that it declares.
type model struct {
	name    string // as the client gave it
	version int64
	config  *pb.ModelConfig
	traits  *llm.Traits
	submit  func(*infer.Request) error
	// release may be called again. No submit may follow it.
	release func()
}

func newModel(name string, held llm.Held) *model {
	return &model{name, held.Version(), held.Config(), held.Traits(), held.Submit, sync.OnceFunc(held.Release)}
}

func (m *model) quoted() string { return infer.Quote(m.name) }

func (m *model) checkGenerates() error {
	if m.traits.EmbedsOnly {
		return refuse("model", unsupportedParameter, "model %s is an encoder and writes no text; use /v1/embeddings", m.quoted())
	}
	return nil
}

// lacks refuses a field that the model has no tensor for.
func (m *model) lacks(field, what string) error {
	return refuse(field, unsupportedParameter, "model %s cannot honour '%s', as it has no %s; leave it out, or use another model", m.quoted(), field, what)
}

// failed is the error of a model that does not keep to the meaning of its tensors.
func (m *model) failed(format string, args ...any) error {
	return infer.Errorf(infer.Internal, "model %s "+format, append([]any{m.quoted()}, args...)...)
}

func declared[T interface{ GetName() string }](list []T, name string) (none T) {
	if at := slices.IndexFunc(list, func(d T) bool { return d.GetName() == name }); at >= 0 {
		return list[at]
	}
	return none
}

func (m *model) input(name string) *pb.ModelInput   { return declared(m.config.GetInput(), name) }
func (m *model) output(name string) *pb.ModelOutput { return declared(m.config.GetOutput(), name) }

// addInput appends an input if the model declares it. The value is a string, a list of
// strings or of tokens, a bool, an int64 or a float64. It reports false if there is no
// such input, or none that can hold the value.
func (m *model) addInput(inputs []tensor.Tensor, name string, value any) ([]tensor.Tensor, bool) {
	in := m.input(name)
	if in == nil {
		return inputs, false
	}
	t := tensor.Tensor{Name: name, Type: tensor.DataType(in.GetDataType())}
	count, ok := 1, true
	switch value := value.(type) {
	case []string:
		for _, text := range value {
			t.Data = tensor.AppendString(t.Data, text)
		}
		count, ok = len(value), t.Type == tensor.Bytes
	case []int32:
		for i := 0; i < len(value) && ok; i++ {
			t.Data, ok = appendWhole(t.Data, t.Type, int64(value[i]))
		}
		count = len(value)
	default:
		t.Data, ok = appendScalar(nil, t.Type, value)
	}
	if t.Shape = m.shape(in.GetDims(), count); !ok || t.Shape == nil {
		return inputs, false
	}
	return append(inputs, t), true
}

// shape returns one row of so many elements, or nil if dims cannot hold them.
func (m *model) shape(dims []int64, count int) tensor.Shape {
	shape := make(tensor.Shape, 0, len(dims)+1)
	if m.config.GetMaxBatchSize() > 0 {
		shape = append(shape, 1)
	}
	shape = append(shape, dims...)
	left := int64(count)
	for i, dim := range slices.Backward(shape) {
		if dim == tensor.Variable {
			shape[i], left = left, 1
		}
	}
	if elements, _ := shape.Elements(); elements != int64(count) {
		return nil
	}
	return shape
}

func appendScalar(data []byte, t tensor.DataType, value any) ([]byte, bool) {
	switch value := value.(type) {
	case string:
		return tensor.AppendString(data, value), t == tensor.Bytes
	case bool:
		return append(data, tensor.AsBytes([]bool{value})...), t == tensor.Bool
	case int64:
		return appendWhole(data, t, value)
	case float64:
		if t == tensor.FP64 {
			return binary.LittleEndian.AppendUint64(data, math.Float64bits(value)), true
		}
		return binary.LittleEndian.AppendUint32(data, math.Float32bits(float32(value))), t == tensor.FP32
	default:
		return data, false
	}
}

func appendWhole(data []byte, t tensor.DataType, n int64) ([]byte, bool) {
	switch t {
	case tensor.Int32:
		return binary.LittleEndian.AppendUint32(data, uint32(n)), n == int64(int32(n))
	case tensor.Uint32:
		return binary.LittleEndian.AppendUint32(data, uint32(n)), n == int64(uint32(n))
	default:
		return binary.LittleEndian.AppendUint64(data, uint64(n)), t == tensor.Int64 || t == tensor.Uint64 && n >= 0
	}
}

// countAt reads one element of an output of whole numbers, which may be nil.
func countAt(t *tensor.Tensor, index int) (int64, bool) {
	if t == nil || (index+1)*t.Type.Size() > len(t.Data) {
		return 0, false
	}
	switch t.Type {
	case tensor.Int32, tensor.Uint32:
		return int64(binary.LittleEndian.Uint32(t.Data[4*index:])), true
	case tensor.Int64, tensor.Uint64:
		return int64(binary.LittleEndian.Uint64(t.Data[8*index:])), true
	default:
		return 0, false
	}
}

// switches are the inputs that turn outputs on.
var switches = []struct{ input, output string }{
	{llm.ReturnFinishReason, llm.FinishReason},
	{llm.ReturnCumulativeLogprob, llm.CumulativeLogprob},
	{llm.ReturnLogprobs, llm.Logprobs},
	{llm.ReturnNumInputTokens, llm.NumInputTokens},
	{llm.ReturnNumOutputTokens, llm.NumOutputTokens},
	{llm.ReturnNumCachedTokens, llm.NumCachedTokens},
}

// A form is what the requests for each of a call's prompts have in common.
type form struct {
	inputs  []tensor.Tensor
	outputs []infer.RequestedOutput
}

// newForm asks for text, and for those of the other outputs that the model has. It gives
// every switch a value, since a model may require it.
func (m *model) newForm(stream bool, wanted ...string) *form {
	f := &form{outputs: []infer.RequestedOutput{{Name: llm.TextOutput}}}
	for _, s := range switches {
		on := slices.Contains(wanted, s.output) && m.output(s.output) != nil
		if on {
			f.outputs = append(f.outputs, infer.RequestedOutput{Name: s.output})
		}
		f.set(m, s.input, on)
	}
	f.set(m, llm.Stream, stream && m.config.GetModelTransactionPolicy().GetDecoupled())
	f.set(m, llm.ExcludeInputInOutput, true)
	return f
}

// set is addInput for the form.
func (f *form) set(m *model, name string, value any) (ok bool) {
	f.inputs, ok = m.addInput(f.inputs, name, value)
	return ok
}

// with returns a copy with a text input.
func (f *form) with(m *model, text string) (*form, error) {
	own := &form{slices.Clone(f.inputs), f.outputs}
	if !own.set(m, llm.TextInput, text) {
		return nil, refuse("model", unsupportedParameter, "model %s cannot take one text: give its input '%s' the dims [1]", m.quoted(), llm.TextInput)
	}
	return own, nil
}
