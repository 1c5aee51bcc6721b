package probe

import (
	"errors"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"

	"neso/internal/backend"
	"neso/internal/config"
	"neso/internal/pb"
	"neso/internal/tensor"
)

var nan, inf = float32(math.NaN()), float32(math.Inf(1))

func vector(elements ...float32) tensor.Tensor {
	return tensor.Tensor{Name: "y", Type: tensor.FP32, Shape: tensor.Shape{int64(len(elements))}, Data: tensor.AsBytes(elements)}
}

func TestCompare(t *testing.T) {
	label := func(n int64) tensor.Tensor {
		return tensor.Tensor{Type: tensor.Int64, Data: tensor.AsBytes([]int64{n})}
	}
	for name, c := range map[string]struct {
		got, want tensor.Tensor
		same      bool
	}{
		"rounding":            {vector(1.00001, 1e-6), vector(1, 0), true},
		"NaN in its place":    {vector(nan, inf, 1.00001), vector(nan, inf, 1), true},
		"one percent":         {vector(1.01, 0), vector(1, 0), false},
		"small values":        {vector(2e-9), vector(1e-9), false},
		"a new NaN":           {vector(nan, 1), vector(1, 1), false},
		"a lost infinity":     {vector(1, 1), vector(inf, 1), false},
		"beside an infinity":  {vector(inf, 2), vector(inf, 1), false},
		"another shape":       {vector(1), vector(1, 1), false},
		"integers off by one": {label(100_000), label(100_001), false},
	} {
		if err := compare(c.got, c.want); (err == nil) != c.same {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestRecordSearchesForInputsThatGiveAnAnswer(t *testing.T) {
	dir := t.TempDir()
	key := vector(4, 8, 15)
	if err := errors.Join(os.Mkdir(filepath.Join(dir, "warmup"), 0o700), os.WriteFile(filepath.Join(dir, "warmup", "key"), key.Data, 0o600)); err != nil {
		t.Fatal(err)
	}
	shaped := func(want ...int64) func(tensor.Tensor) bool {
		return func(x tensor.Tensor) bool { return slices.Equal(x.Shape[1:], want) }
	}
	isKey := func(x tensor.Tensor) bool { return slices.Equal(x.Data, key.Data) }
	for _, c := range []struct {
		name, config string
		rank         int
		accepts      func(tensor.Tensor) bool
		found        bool
	}{
		{"an image", "", 4, shaped(3, 224, 224), true},
		{"positive elements", "", 1, func(x tensor.Tensor) bool { return slices.Min(floats(x)) > 0 }, true},
		{"zeros", "", 1, func(x tensor.Tensor) bool { return slices.Max(x.Data) == 0 }, true},
		{"the configured size", `max_batch_size: 4 input { name: "x" dims: 77 }`, 2, shaped(77), true},
		{"a reshape", `max_batch_size: 4 input { name: "x" dims: 6 reshape { shape: [2, 3] } }`, 3, shaped(2, 3), true},
		{"a sample", `model_warmup { batch_size: 1 inputs { key: "x" value { data_type: TYPE_FP32 dims: 3 input_data_file: "key" } } }`, 1, isKey, true},
		{"no sample", "", 1, isKey, false},
	} {
		cfg := &pb.ModelConfig{}
		if err := prototext.Unmarshal([]byte(c.config), cfg); err != nil {
			t.Fatal(err)
		}
		inputs := []config.TensorSpec{{Name: "x", Type: tensor.FP32, Shape: slices.Repeat(tensor.Shape{tensor.Variable}, c.rank)}}
		model := func(weight float32) Run {
			return func(in []tensor.Tensor) ([]tensor.Tensor, error) {
				if !c.accepts(in[0]) {
					return []tensor.Tensor{vector(nan)}, nil
				}
				return []tensor.Tensor{vector(weight)}, nil
			}
		}
		checks, err := Record(inputs, backend.Spec{Dir: dir, Config: cfg}, model(1))
		if (err == nil) != c.found || err != nil && !strings.Contains(err.Error(), "NaN") {
			t.Errorf("%s: got %v", c.name, err)
		}
		for _, check := range checks {
			if check.Repeat(model(1)) != nil || check.Repeat(model(2)) == nil {
				t.Errorf("%s: the check does not tell the model from another", c.name)
			}
		}
	}
}
