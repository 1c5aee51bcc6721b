package onnx_test

import (
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"

	"neso/internal/backend"
	"neso/internal/backend/onnx"
	"neso/internal/backend/onnx/onnxtest"
	"neso/internal/infer"
	"neso/internal/native/pagecache"
	"neso/internal/pb"
	"neso/internal/tensor"
)

// twoStageWidth makes a model just large enough to load in two stages.
const twoStageWidth = 1456

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// A switchWatch is a log that is closed when the model reaches its second stage.
type switchWatch chan struct{}

func (w switchWatch) Write(line []byte) (int, error) {
	if strings.Contains(string(line), "switched to packed weights") {
		close(w)
	}
	return len(line), nil
}

func specOf(t *testing.T, content []byte, configText string) backend.Spec {
	cfg := &pb.ModelConfig{}
	if err := prototext.Unmarshal([]byte(configText), cfg); err != nil {
		t.Fatal(err)
	}
	if cfg.DefaultModelFilename == "" {
		cfg.DefaultModelFilename = "model.onnx"
	}
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, cfg.DefaultModelFilename), content, 0o600); err != nil {
		t.Fatal(err)
	}
	return backend.Spec{Name: "m", Dir: dir, VersionDir: dir, Config: cfg, Log: slog.New(slog.DiscardHandler)}
}

func rotation(t *testing.T, width int) backend.Spec {
	return specOf(t, onnxtest.Rotate(width), fmt.Sprintf(`input { name: "X" dims: [-1, %d] } output { name: "Y" }`, width))
}

func build(t *testing.T, b *onnx.Backend, spec backend.Spec) string {
	dir := t.TempDir()
	if err := b.BuildSnapshot(t.Context(), spec, dir); err != nil {
		t.Fatal(err)
	}
	return dir
}

func instanceOf(t *testing.T, model backend.Model, spec backend.Spec) backend.Instance {
	group := &pb.ModelInstanceGroup{Kind: pb.ModelInstanceGroup_KIND_CPU}
	return must(model.NewInstance(t.Context(), backend.InstanceSpec{Config: spec.Config, Group: group}))
}

func row(name string, elements []float32) tensor.Tensor {
	return tensor.Tensor{Name: name, Type: tensor.FP32, Shape: tensor.Shape{1, int64(len(elements))}, Data: tensor.AsBytes(elements)}
}

func expectAnswer(t *testing.T, instance backend.Instance, want []float32, inputs ...tensor.Tensor) {
	check := func(response infer.Response) {
		defer response.Release()
		if response.Err != nil {
			t.Error(response.Err)
		} else if !slices.Equal(response.Outputs[0].Data, tensor.AsBytes(want)) {
			t.Error("a wrong answer")
		}
	}
	instance.Execute(infer.NewBatch([]*infer.Request{{Context: t.Context(), Rows: 1, Inputs: inputs, Sink: infer.SinkFunc(check)}}))
}

func expectRotation(t *testing.T, instance backend.Instance, width int) {
	x := make([]float32, width)
	for i := range x {
		x[i] = float32(i)
	}
	expectAnswer(t, instance, slices.Concat(x[width-1:], x[:width-1]), row("X", x))
}

func TestTwoStages(t *testing.T) {
	const weights = 4 * twoStageWidth * twoStageWidth
	b, spec := onnx.New(onnxtest.Options()), rotation(t, twoStageWidth)
	dir := build(t, b, spec)
	mapped := func() int64 { return must(pagecache.Mapped(filepath.Join(dir, "weights"))) }

	t.Run("instances keep answering across the switch", func(t *testing.T) {
		switched := make(switchWatch)
		spec := spec
		spec.Log = slog.New(slog.NewTextHandler(switched, nil))
		model := must(b.OpenSnapshot(t.Context(), spec, dir))
		defer model.Close()
		var callers sync.WaitGroup
		for range 3 {
			callers.Go(func() {
				instance := instanceOf(t, model, spec)
				defer instance.Close()
				for last := false; !last; {
					select {
					case <-switched:
						last = true
					default:
					}
					expectRotation(t, instance, twoStageWidth)
					if memory := model.Memory(); memory.Mapped < weights || memory.Mapped > weights*11/10 {
						t.Errorf("got %+v for %d bytes of weights", memory, weights)
					}
				}
			})
		}
		callers.Wait()
		if got := model.Memory().Mapped; got != mapped() {
			t.Errorf("the model reports %d mapped bytes, and the system %d", got, mapped())
		}
	})

	t.Run("closing ends the background work", func(t *testing.T) {
		for runs := range 6 {
			model := must(b.OpenSnapshot(t.Context(), spec, dir))
			instance := instanceOf(t, model, spec)
			for range runs {
				expectRotation(t, instance, twoStageWidth)
			}
			_, _ = instance.Close(), model.Close()
			if left := mapped(); left != 0 {
				t.Fatalf("after %d runs, %d bytes stay mapped", runs, left)
			}
		}
	})
}

func TestMemoryFollowsTheWork(t *testing.T) {
	const width, rows = 250, 8000
	b, spec := onnx.New(onnxtest.Options()), rotation(t, width)
	for name, model := range map[string]backend.Model{
		"plain": must(b.Open(t.Context(), spec)), "snapshot": must(b.OpenSnapshot(t.Context(), spec, build(t, b, spec))),
	} {
		instance := instanceOf(t, model, spec)
		expectRotation(t, instance, width)
		atRest := model.Memory()
		if size := must(b.Size(spec)); atRest.Total() < 4*width*width || atRest.Total() > size || (atRest.Mapped > 0) != (name == "snapshot") {
			t.Errorf("%s: got %+v, with an estimate of %d", name, atRest, size)
		}
		x := row("X", make([]float32, rows*width))
		x.Shape = tensor.Shape{rows, width}
		expectAnswer(t, instance, make([]float32, rows*width), x)
		if grown := model.Memory().Private - atRest.Private; grown < 3*rows*width {
			t.Errorf("%s: an output of %d bytes added %d", name, 4*rows*width, grown)
		}
		_, _ = instance.Close(), model.Close()
	}
}

func TestRecipeChangesOnlyWithWhatShapesTheSnapshot(t *testing.T) {
	b := onnx.New(onnxtest.Options())
	facts := func(configText string) map[string]string {
		return must(b.Recipe(t.Context(), specOf(t, onnxtest.AddSub(), configText))).Facts
	}
	for configText, same := range map[string]bool{
		`max_batch_size: 8 parameters { key: "intra_op_thread_count" value { string_value: "1" } }`: true,
		`optimization { graph { level: 1 } }`:                                                       false,
		`model_warmup { batch_size: 1 }`:                                                            false,
	} {
		if maps.Equal(facts(""), facts(configText)) != same {
			t.Errorf("%s: got %v", configText, facts(configText))
		}
	}
}

func TestRecipeSaysWhyAModelHasNoSnapshot(t *testing.T) {
	for want, spec := range map[string]backend.Spec{
		"custom operators":  specOf(t, onnxtest.AddSub(), `model_operations { op_library_filename: "ops.so" }`),
		"own format":        specOf(t, onnxtest.AddSub(), `default_model_filename: "model.ort"`),
		"RandomUniformLike": specOf(t, onnxtest.Noise(), ""),
	} {
		_, err := onnx.New(onnxtest.Options()).Recipe(t.Context(), spec)
		if infer.CodeOf(err) != infer.Unsupported || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAnEmptyInputIsNotTakenForItsNeighbour(t *testing.T) {
	spec := specOf(t, onnxtest.PassThrough(), `output { name: "B" }`)
	model := must(onnx.New(onnxtest.Options()).Open(t.Context(), spec))
	defer model.Close()
	instance := instanceOf(t, model, spec)
	defer instance.Close()
	empty, full := row("A", nil), row("B", []float32{1, 2})
	empty.Data = full.Data[:0]
	expectAnswer(t, instance, []float32{1, 2}, empty, full)
}
