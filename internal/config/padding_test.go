package config

import (
	"fmt"
	"strings"
	"testing"

	"neso/internal/pb"
)

const (
	batchesOfText = `max_batch_size: 8 dynamic_batching {} input { name: "ids" data_type: TYPE_INT32 dims: -1 }
		output { name: "hidden" data_type: TYPE_FP32 dims: [2, -1] } output { name: "pooled" data_type: TYPE_FP32 dims: 2 }`
	maskedText = batchesOfText + ` input { name: "attention_mask" data_type: TYPE_INT64 dims: -1 }`
)

func completePadded(t *testing.T, text, buckets, values string) (*pb.ModelConfig, []string, error) {
	t.Helper()
	for key, value := range map[string]string{LengthBuckets: buckets, PadValues: values} {
		if value != "" {
			text += fmt.Sprintf("\nparameters { key: %q value { string_value: %q } }", key, value)
		}
	}
	d, err := parse(`backend: "onnxruntime" ` + text)
	if err != nil {
		t.Fatal(err)
	}
	if err := d.Resolve("m", defaults); err != nil {
		return nil, nil, err
	}
	return d.Complete(Description{}, defaults)
}

func TestPaddingFollowsTheVariableDimensions(t *testing.T) {
	text := maskedText + ` input { name: "bias" data_type: TYPE_FP32 dims: [1, -1] reshape { shape: -1 } }`
	cfg, warnings, err := completePadded(t, text, "8, 32", "ids=-2, bias=1.5")
	if err != nil || len(warnings) > 0 {
		t.Fatal(warnings, err)
	}
	checkEqual(t, PaddingOf(cfg), &Padding{
		Buckets: []int64{8, 32},
		Inputs: map[string]PaddedTensor{
			"ids": {1, []byte{0xfe, 0xff, 0xff, 0xff}}, "attention_mask": {Axis: 1}, "bias": {1, []byte{0, 0, 0xc0, 0x3f}},
		},
		Outputs: map[string]PaddedTensor{"hidden": {Axis: 2}},
		Masks:   []string{"attention_mask"},
	})
}

func TestPaddingIsRefused(t *testing.T) {
	for _, c := range []struct{ text, buckets, values, want string }{
		{maskedText, "16,8", "", "in ascending order"},
		{maskedText, "0,8", "", "lengths above 0"},
		{maskedText, "8", "1", "each input once with a number"},
		{maskedText, "8", "ids=1,ids=2", "each input once with a number"},
		{maskedText, "8", "idz=1", "names 'idz', but the inputs with a -1 in their dims are attention_mask, ids"},
		{maskedText, "8", "ids=0.5", "gives '0.5' for input 'ids', which is INT32"},
		{maskedText, "8", "ids=3000000000", "which is INT32"},
		{maskedText, "8", "attention_mask=1", "padding would change the answers"},
		{batchesOfText, "8", "", "give neso.pad_values a value for each of ids"},
		{maskedText + ` output { name: "a" data_type: TYPE_FP32 dims: [-1, -1] }`, "8", "", "output 'a' has more than one -1"},
		{maskedText + ` input { name: "s" data_type: TYPE_STRING dims: -1 }`, "8", "", "input 's' is a list of strings"},
		{maskedText + ` input { name: "r" data_type: TYPE_FP32 dims: -1 allow_ragged_batch: true }`, "8", "", "input 'r' is ragged"},
		{maskedText + ` model_transaction_policy { decoupled: true }`, "8", "", "decoupled"},
		{strings.Replace(maskedText, "dynamic_batching", "sequence_batching", 1), "8", "", "a sequence's state"},
		{"max_batch_size: 8 dynamic_batching {}" + perRow, "8", "", "no input has a -1"},
	} {
		_, _, err := completePadded(t, c.text, c.buckets, c.values)
		checkContains(t, err, c.want)
	}
}

func TestPaddingIsWarnedOf(t *testing.T) {
	for _, c := range []struct {
		text, buckets, values, want string
		pads                        bool
	}{
		{batchesOfText, "8", "ids=0", "answers change unless the model ignores", true},
		{maskedText, "", "ids=1", "has no effect without neso.length_buckets", false},
		{maskedText + ` batch_input { kind: BATCH_ELEMENT_COUNT source_input: "ids" target_name: "n" data_type: TYPE_INT32 }`, "8", "", "batch_input 'n' counts the padding too", true},
		{whole, "8", "", "has no effect without dynamic_batching", false},
	} {
		cfg, warnings, err := completePadded(t, c.text, c.buckets, c.values)
		if err != nil || len(warnings) != 1 || !strings.Contains(warnings[0], c.want) || (PaddingOf(cfg) != nil) != c.pads {
			t.Errorf("got %q, %v and %+v; want a warning with %q", warnings, err, PaddingOf(cfg), c.want)
		}
	}
}
