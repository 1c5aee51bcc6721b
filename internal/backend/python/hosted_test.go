package python

import (
	"cmp"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"neso/internal/backend"
	"neso/internal/config"
	"neso/internal/gpu"
	"neso/internal/infer"
	"neso/internal/observe"
	"neso/internal/pb"
	"neso/internal/runtimes"
	"neso/internal/snapshot"
	"neso/internal/tensor"
	embedded "neso/python"
)

// A rig has one model of the framework in testdata/arithmetic.py.
type rig struct {
	*testing.T
	backend *Backend
	dir     string
	draft   *config.Draft

	mu  sync.Mutex
	log strings.Builder
}

func newRig(t *testing.T, configText string) *rig {
	if testing.Short() {
		t.Skip("needs Python")
	}
	r := &rig{T: t, dir: filepath.Join(t.TempDir(), "m")}
	python, err := new(runtimes.Finder).DefaultPython(t.Context())
	r.must(err)
	known := runtimes.Frameworks
	runtimes.Frameworks = append(slices.Clone(known), runtimes.Framework{Name: "arithmetic", Module: "arithmetic", Package: "numpy", Overhead: 1 << 30})
	t.Cleanup(func() { runtimes.Frameworks = known })

	store, err := snapshot.Open(snapshot.Options{Dir: filepath.Join(t.TempDir(), "store")})
	r.must(err)
	r.backend = New(Options{
		Runtimes: &runtimes.Finder{Python: python}, BackendDir: t.TempDir(), AutoComplete: true, Threads: 6, Snapshots: store, Metrics: &observe.Custom{},
		Settings: map[string]map[string]string{"arithmetic": {"known-key": "1", "odd-key": "1", defaultMaxBatchSize: "9"}},
		Log:      slog.New(slog.NewTextHandler(r, nil)),
	})
	t.Cleanup(r.backend.Close)
	library := t.TempDir()
	r.must(os.CopyFS(library, embedded.Files))
	source, err := os.ReadFile("testdata/arithmetic.py")
	r.must(err)
	r.write(filepath.Join(library, "neso/frameworks/arithmetic.py"), string(source))
	r.backend.library.temporary = library

	r.write(filepath.Join(r.dir, "1/sums"), "add and subtract")
	r.write(filepath.Join(r.dir, "config.pbtxt"), `backend: "arithmetic" default_model_filename: "sums" `+configText)
	r.draft, err = config.Load(r.dir, "")
	r.must(err)
	r.must(r.draft.Resolve("m", config.Options{AutoComplete: true}))
	return r
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) write(path, content string) {
	r.must(os.MkdirAll(filepath.Dir(path), 0o755))
	r.must(os.WriteFile(path, []byte(content), 0o644))
}

func (r *rig) Write(line []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.Write(line)
}

func (r *rig) logged(text string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return strings.Count(r.log.String(), text)
}

func (r *rig) spec() backend.Spec {
	return backend.Spec{Name: "m", Version: 1, Dir: r.dir, VersionDir: filepath.Join(r.dir, "1"), Config: r.draft.Config(), Log: r.backend.opts.Log}
}

func (r *rig) open() (backend.Model, *pb.ModelConfig) {
	m, err := r.backend.Open(r.Context(), r.spec())
	r.must(err)
	r.Cleanup(func() { r.must(m.Close()) })
	cfg, _, err := r.draft.Complete(m.Describe(), config.Options{AutoComplete: true})
	r.must(err)
	return m, cfg
}

func (r *rig) load() (instances []backend.Instance) {
	m, cfg := r.open()
	for _, spec := range backend.InstanceSpecs(cfg, m.Describe()) {
		i, err := m.NewInstance(r.Context(), spec)
		r.must(err)
		instances = append(instances, i)
	}
	return instances
}

// expect compares what each process has done since the last call, the busiest first.
func (r *rig) expect(want ...string) {
	r.Helper()
	path := filepath.Join(r.dir, "../events")
	text, _ := os.ReadFile(path)
	r.must(os.RemoveAll(path))
	var pids, got []string
	for line := range strings.Lines(string(text)) {
		pid, event, _ := strings.Cut(strings.TrimSpace(line), " ")
		if i := slices.Index(pids, pid); i >= 0 {
			got[i] += ", " + event
		} else {
			pids, got = append(pids, pid), append(got, event)
		}
	}
	slices.SortStableFunc(got, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	if !slices.Equal(got, want) {
		r.Errorf("the processes did %q, want %q", got, want)
	}
}

// add sends one batch, in which each request adds 1 to a value.
func add(t *testing.T, i backend.Instance, values ...float32) (sums []float32, errs []error) {
	one := func(name string, value float32) tensor.Tensor {
		return tensor.Tensor{Name: name, Type: tensor.FP32, Shape: tensor.Shape{1, 1}, Data: tensor.AsBytes([]float32{value})}
	}
	sums, errs = make([]float32, len(values)), make([]error, len(values))
	var requests []*infer.Request
	for n, value := range values {
		requests = append(requests, &infer.Request{
			Context: t.Context(), Model: "m", Rows: 1, Inputs: []tensor.Tensor{one("A", value), one("B", 1)},
			Sink: infer.SinkFunc(func(response infer.Response) {
				if errs[n] = response.Err; errs[n] == nil {
					sums[n] = tensor.View[float32](tensor.Find(response.Outputs, "SUM").Data)[0]
				}
				response.Release()
			}),
		})
	}
	i.Execute(infer.NewBatch(requests))
	return sums, errs
}

func TestTheProcessThatDescribesAModelBecomesAnInstance(t *testing.T) {
	r := newRig(t, "instance_group { count: 2 kind: KIND_CPU }")
	r.load()
	r.expect("describe, load CPU 0 with 3 threads", "load CPU 0 with 3 threads")
}

func TestAnInstanceIsToldItsCard(t *testing.T) {
	r := newRig(t, "")
	m, cfg := r.open()
	group := cfg.GetInstanceGroup()[0]
	group.Kind = pb.ModelInstanceGroup_KIND_GPU
	_, err := m.NewInstance(t.Context(), backend.InstanceSpec{Name: "other", Config: cfg, Group: group, Device: &gpu.Device{Ordinal: 3}})
	r.must(err)
	r.expect("describe, load GPU 3 with 6 threads")
}

func TestAModelThatGetsNoInstanceCloses(t *testing.T) {
	r := newRig(t, "")
	if _, cfg := r.open(); cfg.GetMaxBatchSize() != 9 {
		t.Errorf("max_batch_size is %d, not the backend's default", cfg.GetMaxBatchSize())
	}
	if size, _ := r.backend.Size(r.spec()); size < 1<<30 {
		t.Errorf("its size, %d, leaves out the framework", size)
	}
}

func TestABatchIsOneRunAndAMistakeFailsOnlyItsCaller(t *testing.T) {
	r := newRig(t, "")
	i := r.load()[0]
	add(t, i, 1, 2, 3, 4)
	sums, errs := add(t, i, 1, 2, -1, 4)
	if !slices.Equal(sums, []float32{2, 3, 0, 5}) || infer.CodeOf(errs[2]) != infer.InvalidArgument || errs[2].Error() != "model 'm': A is negative" {
		t.Errorf("got %v and %v", sums, errs)
	}
	r.expect("describe, load CPU 0 with 6 threads, run 4, run 4, run 2, run 2, run 1, run 1")
}

func TestABatchCostsOneRestartAtMost(t *testing.T) {
	r := newRig(t, "")
	i := r.load()[0]
	if _, errs := add(t, i, 1, -2, 3, 4); slices.Contains(errs, nil) {
		t.Errorf("got %v", errs)
	}
	if sums, errs := add(t, i, 7); sums[0] != 8 {
		t.Errorf("after the restart, got %v and %v", sums, errs)
	}
	r.expect("describe, load CPU 0 with 6 threads, run 4", "load CPU 0 with 6 threads, run 1")
}

func TestAKeptFolderIsBuiltOnceAndWarningsAreGivenOnce(t *testing.T) {
	r := newRig(t, `parameters [{ key: "known" value {} }, { key: "odd" value {} }, { key: "neso.pin" value { string_value: "true" } }]
		optimization { graph { level: 1 } }`)
	r.load()
	r.expect("describe, build, read built, load CPU 0 with 6 threads")
	r.load()
	r.expect("describe, read built, load CPU 0 with 6 threads")
	for text, want := range map[string]int{"parameter=": 2, "parameter=odd": 2, "setting=optimization.graph": 2, "mind the engine": 2, "key=odd-key": 1, "config key": 1} {
		if got := r.logged(text); got != want {
			t.Errorf("%q was logged %d times, want %d", text, got, want)
		}
	}
}

func TestAUsersBackendOfTheSameNameWins(t *testing.T) {
	r := newRig(t, "")
	r.write(filepath.Join(r.backend.opts.BackendDir, "arithmetic/model.py"), addSub)
	m, err := r.backend.Open(t.Context(), r.spec())
	r.must(err)
	r.must(m.Close())
	r.expect()
}
