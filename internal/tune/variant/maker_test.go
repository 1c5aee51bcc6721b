package variant

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"

	"neso/internal/backend/onnx"
	"neso/internal/backend/openvino"
	"neso/internal/pb"
	"neso/internal/runtimes"
	"neso/internal/tensor"
	"neso/internal/tensor/agree"
)

const (
	tensors = ` input { name: "x" data_type: TYPE_FP32 dims: 1 }
		output { name: "y" data_type: TYPE_FP32 dims: 1 label_filename: "labels.txt" } `
	servedONNX  = `name: "m" backend: "onnxruntime" default_model_filename: "model.onnx" max_batch_size: 4` + tensors
	servedTorch = `name: "m" backend: "pytorch" default_model_filename: "model.pt" max_batch_size: 4` + tensors
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func parse(t *testing.T, text string) *pb.ModelConfig {
	t.Helper()
	cfg := &pb.ModelConfig{}
	must(t, prototext.Unmarshal([]byte(text), cfg))
	return cfg
}

func rows(name string, values ...float32) []tensor.Tensor {
	return []tensor.Tensor{{Name: name, Type: tensor.FP32, Shape: tensor.Shape{int64(len(values)), 1}, Data: tensor.AsBytes(values)}}
}

// newMaker returns one for a model that echoes its input, and whose variants answer with
// answer. Nothing can be installed. Real models and converters are in e2e/test_tune_formats.py.
func newMaker(t *testing.T, served string, answer func(batch []float32) ([]float32, error)) *Maker {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "m")
	for _, file := range []string{"1/model.onnx", "2/model.onnx", "warmup/x", "../labels"} {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, file)), 0o755))
		must(t, os.WriteFile(filepath.Join(dir, file), []byte(file), 0o644))
	}
	must(t, os.Symlink("../labels", filepath.Join(dir, "labels.txt")))
	ask := func(_ context.Context, asked string, requests [][]tensor.Tensor) (answers [][]tensor.Tensor, err error) {
		for _, request := range requests {
			values := slices.Clone(tensor.View[float32](request[0].Data))
			if asked != dir {
				if values, err = answer(values); err != nil {
					return nil, err
				}
			}
			answers = append(answers, rows("y", values...))
		}
		return answers, nil
	}
	original := Original{Dir: dir, Config: parse(t, served), Samples: [][]tensor.Tensor{rows("x", 1), rows("x", 2), rows("x", 4)}}
	finder := &runtimes.Finder{Dir: t.TempDir(), Offline: true}
	install := func(ctx context.Context, runtime string) (string, error) {
		if runtime == openvino.Definition.Runtime.Name || runtime == onnx.Definition.Runtime.Name {
			return "", nil // ask stands for them
		}
		return finder.Library(ctx, runtime)
	}
	return NewMaker(original, t.TempDir(), Options{Ask: ask, Install: install, Exact: agree.Tolerance{Deviation: 0.2}})
}

func echo(batch []float32) ([]float32, error) { return batch, nil }

func wantOutcome(t *testing.T, v Variant, status Status, reason string) {
	t.Helper()
	if v.Status != status || !strings.Contains(v.Reason, reason) || (v.Dir != "") != (status == Kept) {
		t.Errorf("got %+v, want %s with %q", v, status, reason)
	}
}

func TestAKeptVariantIsAWholeModel(t *testing.T) {
	m := newMaker(t, servedONNX, func(batch []float32) ([]float32, error) {
		batch[0] *= 1.125
		return batch, nil
	})
	m.Make(t.Context(), OpenVINO)
	v := m.Make(t.Context(), OpenVINO) // as after an interrupt
	wantOutcome(t, v, Kept, "")
	if v.Difference.Deviation != 0.125 || v.Checked != "generated samples (3), alone and in mixed batches" {
		t.Errorf("got %+v", v)
	}
	for file, want := range map[string]string{"2/model.onnx": "2/model.onnx", "warmup/x": "warmup/x", "labels.txt": "../labels", "1/model.onnx": ""} {
		if got, _ := os.ReadFile(filepath.Join(v.Dir, file)); string(got) != want {
			t.Errorf("%s holds %q, want %q", file, got, want)
		}
	}
}

func TestAVariantThatFailsLeavesNoFolder(t *testing.T) {
	for reason, c := range map[string]struct {
		status Status
		answer func([]float32) ([]float32, error)
	}{
		"has 0 instead of 4":            {Rejected, func(b []float32) ([]float32, error) { return make([]float32, len(b)), nil }},
		"alone but not in mixed":        {Rejected, func(b []float32) ([]float32, error) { return slices.Repeat(b[:1], len(b)), nil }},
		"shape [1,1] instead of [3,1]":  {Rejected, func(b []float32) ([]float32, error) { return b[:1], nil }},
		"cannot be served: no operator": {Failed, func([]float32) ([]float32, error) { return nil, errors.New("no operator") }},
	} {
		m := newMaker(t, servedONNX, c.answer)
		wantOutcome(t, m.Make(t.Context(), OpenVINO), c.status, reason)
		if left, _ := os.ReadDir(m.dir); len(left) > 0 {
			t.Errorf("%s: %v is left", reason, left)
		}
	}
}

func TestSkipping(t *testing.T) {
	const onGPU = "instance_group { kind: KIND_GPU }"
	for _, c := range []struct {
		format         Format
		served, reason string
	}{
		{INT8, servedONNX, "give real ones with --input-data"},
		{FP16, servedONNX + onGPU, "give real ones with --input-data"},
		{TensorRT, servedONNX, "does not apply"},
		{OpenVINO, servedONNX + onGPU, "does not apply"},
		{OpenVINO, servedONNX + "sequence_batching {}", "sequences"},
		{OpenVINO, servedONNX + "version_policy { all {} }", "serves 2 versions"},
		{OpenVINO, servedONNX + `model_operations { op_library_filename: "a.so" }`, "custom operators"},
		{OpenVINO, strings.Replace(servedONNX, "model.onnx", "model.ort", 1), ".ort file"},
		{TensorRT, servedONNX + onGPU + `optimization { execution_accelerators { gpu_execution_accelerator { name: "tensorrt" } } }`, "already"},
		{ONNX, servedTorch + `input { name: "mask" optional: true }`, "optional input"},
		{ONNX, strings.Replace(servedTorch, "model.pt", "model.py", 1), "no graph"},
		{ONNX, servedTorch, "run 'neso runtime install torch2onnx'"},
		{OpenVINO, servedTorch, "the onnx variant, which is skipped"},
	} {
		wantOutcome(t, newMaker(t, c.served, echo).Make(t.Context(), c.format), Skipped, c.reason)
	}
}

func TestAnswersOfNaNShowNothing(t *testing.T) {
	m := newMaker(t, servedONNX, echo)
	m.original.Samples = [][]tensor.Tensor{rows("x", tensor.FromFP16(0x7e00))}
	wantOutcome(t, m.Make(t.Context(), OpenVINO), Skipped, "NaN")
}

func TestFileNamesOverwriteNothing(t *testing.T) {
	m := newMaker(t, servedTorch, echo)
	if a, b := m.fileName(ONNX, 2), m.fileName(INT8, 2); a != "model.2.onnx" || b != "model.int8.onnx" {
		t.Errorf("got %s and %s", a, b)
	}
}

func TestMixedBatches(t *testing.T) {
	wide := rows("x", 8, 9)
	wide[0].Shape = tensor.Shape{1, 2}
	samples := [][]tensor.Tensor{rows("x", 1), rows("x", 2, 3), wide, rows("x", 4), rows("x", 5), rows("x", 6)}
	for served, want := range map[string][][]float32{
		"max_batch_size: 4":       {{1, 6, 2, 3}, {5, 4}},
		"max_batch_size: 1":       nil,
		"input { dims: [-1, -1]}": {{1, 6, 2, 3, 5, 4}},
		"input { dims: [1, -1] }": nil,
	} {
		var got [][]float32
		for _, batch := range mixedBatches(parse(t, served), samples) {
			must(t, batch[0].Check())
			got = append(got, tensor.View[float32](batch[0].Data))
		}
		if !slices.EqualFunc(got, want, slices.Equal) {
			t.Errorf("%s: got %v, want %v", served, got, want)
		}
	}
}

func TestCalibrationLeavesSamplesOutIfThereAreEnough(t *testing.T) {
	var samples [][]tensor.Tensor
	for i := range 8 {
		samples = append(samples, rows("x", float32(i)))
	}
	for count, want := range map[int][]float32{7: {0, 1, 2, 3, 4, 5, 6}, 8: {0, 1, 2, 4, 5, 6}} {
		if got := tensor.View[float32](merge(calibration(samples[:count]))[0].Data); !slices.Equal(got, want) {
			t.Errorf("of %d: got %v, want %v", count, got, want)
		}
	}
}
