package library_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"neso/internal/backend"
	"neso/internal/backend/library"
	"neso/internal/backend/locate"
	"neso/internal/config"
	"neso/internal/cpu"
	"neso/internal/infer"
	"neso/internal/observe"
	"neso/internal/pb"
	"neso/internal/runtimes"
	"neso/internal/tensor"
)

const probeFile = "libtriton_probe.so"

// The test binary is its own worker.
var command = []string{"library.test", "library-worker"}

func TestMain(m *testing.M) {
	if !slices.Equal(os.Args, command) {
		os.Exit(m.Run())
	}
	if err := library.Work(); err != nil {
		fmt.Println(err)
	}
}

var buildProbe = sync.OnceValues(func() ([]byte, error) {
	dir, err := os.MkdirTemp("", "probe")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	file := filepath.Join(dir, probeFile)
	if output, err := exec.Command("c++", "-std=c++17", "-shared", "-fPIC", "-pthread", "-I../../../cpp/include", "-o", file, "testdata/probe.cc").CombinedOutput(); err != nil {
		return nil, fmt.Errorf("%w\n%s", err, output)
	}
	return os.ReadFile(file)
})

// newBackend returns a backend that loads the probe from a model's folders, and the probe.
func newBackend(t testing.TB, metrics *observe.Custom) (backend.Backend, []byte) {
	if testing.Short() {
		t.Skip("compiles C++")
	}
	host, err := (&runtimes.Finder{}).Library(t.Context(), runtimes.CPP)
	must(t, err)
	probe, err := buildProbe()
	must(t, err)
	find := func(_ context.Context, spec backend.Spec) (locate.Library, error) {
		found, err := new(locate.Search).Find(spec.Config, spec.Dir, spec.VersionDir)
		found.Host = host
		return found, err
	}
	return library.New(library.Options{Find: find, Command: command, Budget: cpu.NewBudget(1), Metrics: metrics, AutoComplete: true}), probe
}

const backendLine = `backend: "probe"` + "\n"

const tensors = `max_batch_size: 8
input [{ name: "A" data_type: TYPE_FP32 dims: -1 }, { name: "B" data_type: TYPE_FP32 dims: -1 }]
output [{ name: "SUM" data_type: TYPE_FP32 dims: -1 }, { name: "DIFFERENCE" data_type: TYPE_FP32 dims: -1 }]
`

// A rig is one instance of the probe, and the server around it.
type rig struct {
	testing.TB
	infer.Host
	backend.Catalog
	metrics  observe.Custom
	submit   func(*infer.Request) error
	config   *pb.ModelConfig
	model    backend.Model
	instance backend.Instance
	close    func()
	library  string // in the model's folder
	unfit    chan struct{}

	otherIsDown atomic.Bool
	logDelay    atomic.Int64 // a time.Duration, for which each line holds up the link's reader

	mu  sync.Mutex
	log bytes.Buffer
}

func (r *rig) Write(line []byte) (int, error) {
	time.Sleep(time.Duration(r.logDelay.Load()))
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.Write(line)
}

func (r *rig) logged() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.String()
}

func (r *rig) Submit(request *infer.Request) error { return r.submit(request) }

func (r *rig) Load(_ context.Context, model string, override infer.Override) error {
	_, err := fmt.Fprintf(r, "load %s %v\n", model, override)
	return err
}

func (r *rig) Unload(_ context.Context, model string, dependents bool) error {
	_, err := fmt.Fprintf(r, "unload %s %v\n", model, dependents)
	return err
}

func (r *rig) ModelReady(model string, version int64) (bool, error) {
	return !r.otherIsDown.Load() && model == "other" && version == infer.Latest, nil
}

func (r *rig) ModelConfig(model string, _ int64) (*pb.ModelConfig, error) {
	return &pb.ModelConfig{Name: model}, nil
}

func tryRig(t testing.TB, pbtxt string) (*rig, error) {
	r := &rig{TB: t, unfit: make(chan struct{})}
	b, probe := newBackend(t, &r.metrics)
	dir := filepath.Join(t.TempDir(), "subject")
	must(t, os.MkdirAll(filepath.Join(dir, "1"), 0o755))
	r.library = filepath.Join(dir, probeFile)
	must(t, os.WriteFile(r.library, probe, 0o644))
	must(t, os.WriteFile(filepath.Join(dir, "config.pbtxt"), []byte(backendLine+pbtxt), 0o644))
	draft, err := config.Load(dir, "")
	must(t, err)
	opts := config.Options{AutoComplete: true}
	must(t, draft.Resolve("subject", opts))
	r.model, err = b.Open(t.Context(), backend.Spec{
		Name: "subject", Version: 1, Dir: dir, VersionDir: filepath.Join(dir, "1"), Config: draft.Config(),
		Log: slog.New(slog.NewTextHandler(r, nil)), Host: r, Catalog: r, Unfit: func() { close(r.unfit) },
	})
	if err != nil {
		return nil, err
	}
	r.config, _, err = draft.Complete(r.model.Describe(), opts)
	must(t, err)
	r.instance, err = r.model.NewInstance(t.Context(), backend.InstanceSpecs(r.config, r.model.Describe())[0])
	must(t, err)
	r.close = sync.OnceFunc(func() {
		must(t, r.instance.Close())
		must(t, r.model.Close())
	})
	t.Cleanup(func() {
		if r.close(); t.Failed() {
			t.Log(r.logged())
		}
	})
	return r, nil
}

func newRig(t testing.TB, pbtxt string) *rig {
	r, err := tryRig(t, pbtxt)
	must(t, err)
	return r
}

func floats(name string, values ...float32) tensor.Tensor {
	return tensor.Tensor{Name: name, Type: tensor.FP32, Shape: tensor.Shape{1, int64(len(values))}, Data: tensor.AsBytes(values)}
}

// request asks for one of the probe's behaviours, with the values as both inputs.
func (r *rig) request(behaviour string, values ...float32) *infer.Request {
	return &infer.Request{
		Context: r.Context(), Model: "subject", Version: 1, ID: behaviour, Rows: 1,
		Inputs: []tensor.Tensor{floats("A", values...), floats("B", values...)},
	}
}

// start returns a function that waits for the next response.
func (r *rig) start(request *infer.Request) (next func() infer.Response) {
	responses := make(chan infer.Response, 1)
	request.Sink = infer.SinkFunc(func(response infer.Response) { responses <- response })
	r.instance.Execute(infer.NewBatch([]*infer.Request{request}))
	return func() infer.Response {
		select {
		case response := <-responses:
			return response
		case <-time.After(time.Minute):
			r.Fatal("there was no response")
			return infer.Response{}
		}
	}
}

func (r *rig) infer(request *infer.Request) infer.Response { return r.start(request)() }

func (r *rig) expect(response infer.Response, output string, want float32) {
	r.Helper()
	must(r, response.Err)
	if got := tensor.Find(response.Outputs, output); got == nil || tensor.View[float32](got.Data)[0] != want {
		r.Fatalf("got %+v, want %s to be %v", response, output, want)
	}
}

func (r *rig) awaitLog(text string) {
	r.Helper()
	for deadline := time.Now().Add(time.Minute); !strings.Contains(r.logged(), text); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			r.Fatalf("the log lacks %q", text)
		}
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
