package config

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/tensor"
)

// The parameters that let requests of different lengths share a batch.
const (
	LengthBuckets = OwnPrefix + "length_buckets"
	PadValues     = OwnPrefix + "pad_values"
)

// Padding says how a model's requests are brought to one length.
type Padding struct {
	// Buckets are the greatest lengths of each, in ascending order.
	Buckets []int64
	// Inputs and Outputs are those that have the length as a dimension, by name.
	Inputs, Outputs map[string]PaddedTensor
	// Masks names the inputs that hide the padding from the model.
	Masks []string
}

// A PaddedTensor is an input to lengthen, or an output to shorten again.
type PaddedTensor struct {
	// Axis is the length's place in the shape that the model sees, where 0 is the rows.
	Axis int
	// Fill is one element of an input's padding, or nil for zeros.
	Fill []byte
}

// PaddingOf returns the padding of a complete configuration, or nil if it has none.
func PaddingOf(cfg *pb.ModelConfig) *Padding {
	if cfg.GetParameters()[LengthBuckets] == nil || !formsBatches(cfg) {
		return nil
	}
	p, _ := readPadding(cfg) // Complete has checked it
	return p
}

func formsBatches(cfg *pb.ModelConfig) bool {
	return cfg.GetDynamicBatching() != nil && cfg.GetMaxBatchSize() > 1
}

func (c *completion) checkPadding() error {
	parameters, path := c.cfg.GetParameters(), index("parameters", LengthBuckets)
	switch {
	case parameters[LengthBuckets] == nil:
		if parameters[PadValues] != nil {
			c.warnf(index("parameters", PadValues), "%s has no effect without %s", PadValues, LengthBuckets)
		}
		return nil
	case c.cfg.GetEnsembleScheduling() != nil:
		return c.errorf(path, "%s cannot be used: an ensemble forms no batches; move it to the model of a step", LengthBuckets)
	case c.cfg.GetSequenceBatching() != nil:
		return c.errorf(path, "%s cannot be used: padding would enter a sequence's state; remove it", LengthBuckets)
	case !formsBatches(c.cfg):
		c.warnf(path, "%s has no effect without dynamic_batching and a max_batch_size above 1", LengthBuckets)
		return nil
	}
	p, err := readPadding(c.cfg)
	if err != nil {
		return c.errorf(path, "%s cannot be used: %w", LengthBuckets, err)
	}
	if len(p.Masks) == 0 {
		c.warnf(path, "no attention_mask or input_mask is padded with 0, so answers change unless the model ignores the values in %s", PadValues)
	}
	for _, counts := range c.cfg.GetBatchInput() {
		if slices.ContainsFunc(counts.GetSourceInput(), func(name string) bool { _, padded := p.Inputs[name]; return padded }) {
			c.warnf(path, "batch_input %s counts the padding too; have the model take lengths from a mask, or remove %s",
				infer.Quote(strings.Join(counts.GetTargetName(), ", ")), LengthBuckets)
		}
	}
	return nil
}

func readPadding(cfg *pb.ModelConfig) (*Padding, error) {
	if cfg.GetModelTransactionPolicy().GetDecoupled() {
		return nil, errors.New("a decoupled model's responses need not follow its input's length; remove it")
	}
	buckets, err := parseBuckets(cfg.GetParameters()[LengthBuckets].GetStringValue())
	if err != nil {
		return nil, err
	}
	var values map[string]string
	if parameter := cfg.GetParameters()[PadValues]; parameter != nil {
		if values, err = parsePadValues(parameter.GetStringValue()); err != nil {
			return nil, err
		}
	}
	p := &Padding{Buckets: buckets, Inputs: map[string]PaddedTensor{}, Outputs: map[string]PaddedTensor{}}
	for _, t := range tensorsOf(cfg) {
		if err := p.add(t, values); err != nil {
			return nil, err
		}
	}
	if len(p.Inputs) == 0 {
		return nil, errors.New("no input has a -1 in its dims, so all requests have one length; remove it")
	}
	padded := slices.Sorted(maps.Keys(p.Inputs))
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if !slices.Contains(padded, name) {
			return nil, fmt.Errorf("%s names %s, but the inputs with a -1 in their dims are %s; use one of those", PadValues, infer.Quote(name), strings.Join(padded, ", "))
		}
	}
	if len(p.Masks) == 0 && len(values) < len(padded) {
		return nil, fmt.Errorf("no attention_mask or input_mask is padded with 0, so padding would change the answers; "+
			"if the model ignores padding in another way, give %s a value for each of %s", PadValues, strings.Join(padded, ", "))
	}
	return p, nil
}

// add takes the one dimension of t that varies, if there is one, for the length.
func (p *Padding) add(t declared, values map[string]string) error {
	dims := *t.dims
	if *t.reshape != nil {
		dims = (*t.reshape).GetShape()
	}
	at, dataType := slices.Index(dims, tensor.Variable), tensor.DataType(*t.dataType)
	switch {
	case t.isRagged || t.isShapeTensor:
		return fmt.Errorf("%v is ragged or a shape tensor, which padding would make wrong; remove it", t)
	case at < 0:
		return nil
	case slices.Contains(dims[at+1:], tensor.Variable):
		return fmt.Errorf("%v has more than one -1 in its dims, so the length is ambiguous; write the other sizes there", t)
	case dataType == tensor.Bytes:
		return fmt.Errorf("%v is a list of strings, and only numbers are padded; move it to the model that takes the tokens", t)
	case t.kind == "output":
		p.Outputs[t.name] = PaddedTensor{Axis: at + 1}
		return nil
	}
	input := PaddedTensor{Axis: at + 1}
	if value, ok := values[t.name]; ok {
		if input.Fill, ok = encodeFill(value, dataType); !ok {
			return fmt.Errorf("%s gives %s for %v, which is %v; write a number of that type, or 0", PadValues, infer.Quote(value), t, dataType)
		}
	}
	p.Inputs[t.name] = input
	// Other masks, such as PyTorch's key_padding_mask, may hide with 1.
	if name := strings.ToLower(t.name); input.Fill == nil && (strings.Contains(name, "attention_mask") || strings.Contains(name, "input_mask")) {
		p.Masks = append(p.Masks, t.name)
	}
	return nil
}

func parseBuckets(text string) ([]int64, error) {
	var buckets []int64
	previous := int64(0)
	for field := range strings.SplitSeq(text, ",") {
		length, err := strconv.ParseInt(strings.TrimSpace(field), 10, 32)
		if err != nil || length <= previous {
			return nil, errors.New(`write lengths above 0 in ascending order, such as "16,32,64"`)
		}
		buckets, previous = append(buckets, length), length
	}
	return buckets, nil
}

func parsePadValues(text string) (map[string]string, error) {
	values := map[string]string{}
	for field := range strings.SplitSeq(text, ",") {
		name, value, _ := strings.Cut(field, "=")
		name, value = strings.TrimSpace(name), strings.TrimSpace(value)
		if _, err := strconv.ParseFloat(value, 64); err != nil || name == "" || values[name] != "" {
			return nil, errors.New(`write each input once with a number, such as "input_ids=1,token_type_ids=0"`)
		}
		values[name] = value
	}
	return values, nil
}

// encodeFill returns a number as one element, or nil for zero, which is all that the 16-bit floats take.
func encodeFill(text string, dataType tensor.DataType) (element []byte, ok bool) {
	number, err := strconv.ParseFloat(text, 64)
	if err != nil || number == 0 {
		return nil, err == nil
	}
	var bits uint64
	switch size := dataType.Size(); dataType {
	case tensor.Bool:
		bits, err = strconv.ParseUint(text, 10, 1)
	case tensor.Uint8, tensor.Uint16, tensor.Uint32, tensor.Uint64:
		bits, err = strconv.ParseUint(text, 10, 8*size)
	case tensor.Int8, tensor.Int16, tensor.Int32, tensor.Int64:
		var signed int64
		signed, err = strconv.ParseInt(text, 10, 8*size)
		bits = uint64(signed)
	case tensor.FP32:
		number, err = strconv.ParseFloat(text, 32)
		bits = uint64(math.Float32bits(float32(number)))
	case tensor.FP64:
		bits = math.Float64bits(number)
	default:
		return nil, false
	}
	return binary.LittleEndian.AppendUint64(nil, bits)[:dataType.Size()], err == nil
}
