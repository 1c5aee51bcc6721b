package isolated_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"

	"neso/internal/backend"
	"neso/internal/backend/backendtest"
	"neso/internal/backend/isolated"
	"neso/internal/backend/onnx"
	"neso/internal/backend/onnx/onnxtest"
	"neso/internal/config"
	"neso/internal/cpu"
	"neso/internal/infer"
	"neso/internal/pb"
)

// The test binary is its own worker.
var command = []string{"isolated.test", "model-worker"}

func TestMain(m *testing.M) {
	if !slices.Equal(os.Args, command) {
		os.Exit(m.Run())
	}
	err := isolated.Work(func(kind string, threads isolated.Threads, _ *slog.Logger) backend.Backend {
		switch kind {
		case "stub":
			return stub{where: fmt.Sprint("a worker on ", threads.Own)}
		case "talker":
			return &talker{threads: threads.Own}
		default:
			return onnx.New(onnxtest.Options())
		}
	})
	if err != nil {
		fmt.Println(err)
	}
}

func TestContract(t *testing.T) {
	opts := onnxtest.Options()
	opts.Settings = map[string]string{"neso.isolate": "true"}
	wrapped := isolated.Wrap(onnx.New(opts), isolated.Options{Command: command, Setup: "onnx", Budget: opts.Budget})
	backendtest.Run(t, backendtest.Subject{Backend: wrapped, File: "model.onnx", Content: onnxtest.AddSub()})
}

// A stub is a backend, and its model, which names its only output for where it was opened.
type stub struct {
	backend.Backend
	backend.Model
	assessment isolated.Assessment
	where      string
}

func (s stub) Assess(context.Context, backend.Spec, string) (isolated.Assessment, error) {
	return s.assessment, nil
}

func (s stub) Open(_ context.Context, spec backend.Spec) (backend.Model, error) {
	spec.Log.With("a", 1).Warn("opened", "b", "two words")
	spec.Log.Debug("a detail")
	if spec.Name == "unfit" {
		spec.Unfit()
	}
	return s, nil
}

func (s stub) Describe() config.Description {
	return config.Description{Outputs: []config.TensorSpec{{Name: s.where}}}
}

func (s stub) NewInstance(context.Context, backend.InstanceSpec) (backend.Instance, error) {
	return s, nil
}

// Execute tells its process's GOMAXPROCS, as an error.
func (stub) Execute(b *infer.Batch) { b.Fail(fmt.Errorf("%d", runtime.GOMAXPROCS(0))) }

func (stub) Close() error { return nil }

func open(t *testing.T, assessment isolated.Assessment, budget *cpu.Budget, spec backend.Spec) (where, log string) {
	var written bytes.Buffer
	spec.Log = slog.New(slog.NewTextHandler(&written, nil))
	wrapped := isolated.Wrap(stub{assessment: assessment, where: "here"}, isolated.Options{Command: command, Setup: "stub", Budget: budget})
	m, err := wrapped.Open(t.Context(), spec)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = m.Close() })
	return m.Describe().Outputs[0].Name, written.String()
}

func TestPlacement(t *testing.T) {
	const here, away = "here", "a worker on 1"
	for _, c := range []struct {
		assessment       isolated.Assessment
		parameter, where string
		warns            bool
	}{
		{isolated.Assessment{}, "", here, false},
		{isolated.Assessment{}, "true", away, false},
		{isolated.Assessment{Hazard: "it divides"}, "", away, false},
		{isolated.Assessment{Hazard: "it divides"}, "false", here, true},
		{isolated.Assessment{Isolate: new(true)}, "", away, false},
		{isolated.Assessment{Isolate: new(true)}, "false", here, false},
	} {
		cfg := &pb.ModelConfig{}
		if c.parameter != "" {
			cfg.Parameters = map[string]*pb.ModelParameter{"neso.isolate": {StringValue: c.parameter}}
		}
		where, log := open(t, c.assessment, cpu.NewBudget(1), backend.Spec{Config: cfg})
		if where != c.where || strings.Contains(log, "can end the server") != c.warns {
			t.Errorf("%+v: opened in %q, with the log %s", c, where, log)
		}
		if !strings.Contains(log, `level=WARN msg=opened a=1 b="two words"`) || strings.Contains(log, "a detail") {
			t.Errorf("%+v: the log is %s", c, log)
		}
	}
}

func TestWorkersShareTheThreadBudget(t *testing.T) {
	budget := cpu.NewBudget(6)
	for range 2 { // the second round finds the first's threads returned
		t.Run("round", func(t *testing.T) {
			for i, want := range []int{4, 3, 1} {
				spec := backend.Spec{Name: fmt.Sprint(t.Name(), i), Config: &pb.ModelConfig{}}
				if where, _ := open(t, isolated.Assessment{Hazard: "any", Threads: 4}, budget, spec); where != fmt.Sprint("a worker on ", want) {
					t.Errorf("model %d is in %s, want %d threads", i, where, want)
				}
			}
		})
	}
}

func TestAWorkerCanCallItsModelUnfit(t *testing.T) {
	unfit := make(chan struct{})
	open(t, isolated.Assessment{Hazard: "any"}, cpu.NewBudget(1), backend.Spec{Name: "unfit", Config: &pb.ModelConfig{}, Unfit: func() { close(unfit) }})
	<-unfit
}

func TestAWorkerThatComputesInCHasAProcessorForEachInstance(t *testing.T) {
	t.Setenv("GOMAXPROCS", "3")
	for inC, wants := range map[bool][]string{true: {"1", "2", "3", "3"}, false: {"3"}} {
		b := stub{assessment: isolated.Assessment{Hazard: "any", ComputesInC: inC}}
		wrapped := isolated.Wrap(b, isolated.Options{Command: command, Setup: "stub", Budget: cpu.NewBudget(1)})
		m, err := wrapped.Open(t.Context(), backend.Spec{Config: &pb.ModelConfig{}, Log: slog.New(slog.DiscardHandler)})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = m.Close() })
		for i, want := range wants {
			in, err := m.NewInstance(t.Context(), backend.InstanceSpec{})
			if err != nil {
				t.Fatal(err)
			}
			answer := make(chan error, 1)
			sink := infer.SinkFunc(func(r infer.Response) { answer <- r.Err })
			in.Execute(infer.NewBatch([]*infer.Request{{Context: t.Context(), Sink: sink}}))
			if got := fmt.Sprint(<-answer); got != want {
				t.Errorf("ComputesInC %t, %d instances: GOMAXPROCS is %s, want %s", inC, i+1, got, want)
			}
		}
	}
}
