package language

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"neso/internal/infer"
	"neso/internal/llm"
	"neso/internal/pb"
	"neso/internal/tensor"
)

// Generates reports whether a model has a language model's tensors.
func Generates(metadata *pb.ModelMetadataResponse) bool {
	return find(metadata.GetInputs(), llm.TextInput).GetDatatype() == "BYTES" &&
		find(metadata.GetOutputs(), llm.TextOutput).GetDatatype() == "BYTES"
}

type port = pb.ModelMetadataResponse_TensorMetadata

func find(ports []*port, name string) *port {
	if i := slices.IndexFunc(ports, func(p *port) bool { return p.GetName() == name }); i >= 0 {
		return ports[i]
	}
	return nil
}

// A signature fills those of a language model's usual inputs that this one has.
type signature struct {
	inputs     []*port
	options    *Options
	ignoresEOS bool
}

func (s *signature) has(name string) bool { return find(s.inputs, name) != nil }

// takes reports whether a sampling parameter has a way to the model.
func (s *signature) takes(name string) bool { return s.has(name) || s.has(llm.SamplingParameters) }

// values has one for each input to be sent. A sampling parameter goes to the input of its name,
// as TensorRT-LLM has them, and otherwise into sampling_parameters, as vLLM has.
func (s *signature) values(r request) (map[string]any, error) {
	values := map[string]any{
		llm.TextInput: r.prompts[0], llm.Stream: s.options.Streaming, llm.ExcludeInputInOutput: true,
		llm.ReturnFinishReason: true, llm.ReturnNumInputTokens: true, llm.ReturnNumOutputTokens: true, llm.ReturnNumCachedTokens: true,
	}
	sampling := map[string]any{maxTokens: r.maxTokens}
	if s.ignoresEOS && s.takes(ignoreEOS) {
		sampling[ignoreEOS] = true
	} else if s.has(minTokens) {
		sampling[minTokens] = r.maxTokens
	}
	maps.Copy(sampling, s.options.Extra)
	for name, value := range sampling {
		if s.has(name) {
			values[name] = value
			delete(sampling, name)
		}
	}
	encoded, err := json.Marshal(sampling)
	if _, given := values[llm.SamplingParameters]; !given {
		values[llm.SamplingParameters] = string(encoded)
	}
	maps.DeleteFunc(values, func(name string, _ any) bool { return !s.has(name) })
	return values, err
}

// check finds what would fail or be lost in every request.
func (s *signature) check(config *pb.ModelConfig) error {
	for _, name := range slices.Sorted(maps.Keys(s.options.Extra)) {
		if !s.takes(name) {
			return fmt.Errorf("--extra-inputs sets %s, and the model has neither that input nor %s", infer.Quote(name), llm.SamplingParameters)
		}
	}
	values, err := s.values(request{[]string{""}, 1})
	if err != nil {
		return err
	}
	for _, input := range config.GetInput() {
		if _, filled := values[input.GetName()]; !filled && !input.GetOptional() {
			return fmt.Errorf("it needs the input %s; give a value with --extra-inputs NAME:VALUE, or send tensors with --endpoint-type=tensors", infer.Quote(input.GetName()))
		}
	}
	_, err = s.tensors(values)
	return err
}

func (s *signature) tensors(values map[string]any) (tensors []tensor.Tensor, err error) {
	for _, input := range s.inputs {
		value, set := values[input.GetName()]
		if !set {
			continue
		}
		t := tensor.Tensor{Name: input.GetName(), Type: tensor.ParseDataType(input.GetDatatype())}
		t.Shape = slices.Repeat(tensor.Shape{1}, len(input.GetShape()))
		if t.Data, err = element(input.GetDatatype(), value); err != nil {
			return nil, fmt.Errorf("%s is no value for the input %s, which is %s", infer.Quote(fmt.Sprint(value)), infer.Quote(t.Name), infer.Quote(input.GetDatatype()))
		}
		tensors = append(tensors, t)
	}
	return tensors, nil
}

func whole(value any) (int64, error) { return strconv.ParseInt(fmt.Sprint(value), 10, 64) }

// element encodes a value as a tensor's only one.
func element(datatype string, value any) ([]byte, error) {
	text := fmt.Sprint(value)
	var number any
	var err error
	switch datatype {
	case "BYTES":
		if _, isText := value.(string); !isText {
			encoded, err := json.Marshal(value)
			return tensor.AppendString(nil, encoded), err
		}
		return tensor.AppendString(nil, text), nil
	case "BOOL":
		number, err = strconv.ParseBool(text)
	case "INT32":
		n, err := strconv.ParseInt(text, 10, 32)
		return binary.LittleEndian.AppendUint32(nil, uint32(n)), err
	case "UINT32":
		n, err := strconv.ParseUint(text, 10, 32)
		return binary.LittleEndian.AppendUint32(nil, uint32(n)), err
	case "INT64":
		number, err = strconv.ParseInt(text, 10, 64)
	case "UINT64":
		number, err = strconv.ParseUint(text, 10, 64)
	case "FP32":
		f, err := strconv.ParseFloat(text, 32)
		return tensor.AsBytes([]float32{float32(f)}), err
	case "FP64":
		number, err = strconv.ParseFloat(text, 64)
	default:
		err = errors.ErrUnsupported
	}
	if err != nil {
		return nil, err
	}
	return binary.Append(nil, binary.LittleEndian, number)
}
