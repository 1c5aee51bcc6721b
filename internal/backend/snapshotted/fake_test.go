package snapshotted

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"neso/internal/backend"
	"neso/internal/config"
	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/snapshot"
)

func TestMain(m *testing.M) {
	if os.Args[0] == "worker" {
		_ = Work(context.Background(), func(struct{}) map[string]backend.Backend {
			return map[string]backend.Backend{"copier": copier{}, "converter": converter{}}
		})
		return
	}
	os.Exit(m.Run())
}

// A copier's snapshot is a copy of the model's file. The model's name says how its
// build goes, and each build adds its process's ID to a file.
type copier struct{}

type openFile struct {
	backend.Model
	path string
}

func (openFile) Describe() config.Description { return config.Description{} }
func (openFile) Close() error                 { return nil }

func (copier) Size(backend.Spec) (int64, error) { return 0, nil }

func (copier) Open(_ context.Context, spec backend.Spec) (backend.Model, error) {
	return open(spec, spec.VersionDir)
}

func (copier) OpenSnapshot(_ context.Context, spec backend.Spec, dir string) (backend.Model, error) {
	switch spec.Name {
	case "unopenable":
		return nil, errors.New("it will not open")
	case "interrupted":
		return nil, backend.Interrupted(errors.New("its worker was killed"))
	case "spoilt":
		_ = os.Remove(filepath.Join(dir, "weights"))
	}
	return open(spec, dir)
}

func open(spec backend.Spec, dir string) (backend.Model, error) {
	if spec.Config.GetMaxBatchSize() < 0 {
		return nil, errors.New("bad config")
	}
	return openFile{path: filepath.Join(dir, "weights")}, nil
}

func (copier) Recipe(_ context.Context, spec backend.Spec) (snapshot.Recipe, error) {
	if spec.Name == "no-recipe" {
		return snapshot.Recipe{}, errors.New("it has no recipe")
	}
	return snapshot.Recipe{Files: map[string]string{"weights": filepath.Join(spec.VersionDir, "weights")}}, nil
}

func (copier) BuildSnapshot(_ context.Context, spec backend.Spec, dir string) error {
	log := must(os.OpenFile(filepath.Join(spec.Dir, "builders"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600))
	fmt.Fprintln(log, os.Getpid())
	_ = log.Close()
	switch spec.Name {
	case "unsupported":
		return infer.Errorf(infer.Unsupported, "it draws lots")
	case "crashing":
		panic("a native fault")
	case "hanging":
		time.Sleep(time.Hour)
	}
	return os.WriteFile(filepath.Join(dir, "weights"), must(os.ReadFile(filepath.Join(spec.VersionDir, "weights"))), 0o600)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// A rig is one process's view of a store.
type rig struct {
	*testing.T
	*Cache
	backend *Backend
	logFile string
	unfit   atomic.Int32
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	return startRig(t, Options{Store: snapshot.Options{Dir: filepath.Join(t.TempDir(), "store")}})
}

func startRig(t *testing.T, opts Options) *rig {
	log := must(os.Create(filepath.Join(t.TempDir(), "log")))
	opts.Command, opts.Setup, opts.Log = []string{"worker"}, struct{}{}, slog.New(slog.NewTextHandler(log, nil))
	r := &rig{T: t, Cache: must(New(opts)), logFile: log.Name()}
	r.pace.quiet, r.backend = 0, r.Wrap("copier", copier{})
	// At idle priority, the other tests would starve the children.
	r.builds.helper.idle, r.checks.helper.idle = false, false
	t.Cleanup(func() {
		r.Close()
		_ = log.Close()
	})
	return r
}

func (r *rig) restart() *rig { return startRig(r.T, r.opts) }

// model writes a model of at least some size, whose content follows from its name.
func (r *rig) model(name string, size int) backend.Spec {
	spec := backend.Spec{Name: name, Version: 1, Dir: r.TempDir(), VersionDir: r.TempDir(), Config: &pb.ModelConfig{}}
	if err := os.WriteFile(filepath.Join(spec.VersionDir, "weights"), bytes.Repeat([]byte(name), size/len(name)+1), 0o600); err != nil {
		r.Fatal(err)
	}
	return spec
}

func optedOut(spec backend.Spec) backend.Spec {
	spec.Config = &pb.ModelConfig{Parameters: map[string]*pb.ModelParameter{config.OwnPrefix + "snapshot": {StringValue: "false"}}}
	return spec
}

func (r *rig) open(spec backend.Spec) (backend.Model, error) {
	spec.Log, spec.Unfit = r.opts.Log, func() { r.unfit.Add(1) }
	return r.backend.Open(r.Context(), spec)
}

const fromSnapshot, fromSource = true, false

// wake opens and closes a model, and checks where it came from and what it holds.
func (r *rig) wake(spec backend.Spec, want bool) {
	r.Helper()
	m := must(r.open(spec))
	defer m.Close()
	wrapped, got := m.(*model)
	if got != want {
		r.Fatalf("%s came from a snapshot: %v, want %v; the log is:\n%s", spec.Name, got, want, r.log())
	}
	if got && !bytes.Equal(must(os.ReadFile(wrapped.Model.(openFile).path)), must(os.ReadFile(filepath.Join(spec.VersionDir, "weights")))) {
		r.Fatalf("%s has wrong weights", spec.Name)
	}
}

func (r *rig) until(what string, condition func() bool) {
	r.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.Fatalf("timed out waiting for %s; the log is:\n%s", what, r.log())
		}
	}
}

func (r *rig) settle() {
	r.Helper()
	idle := func(q *queue) bool {
		q.mu.Lock()
		defer q.mu.Unlock()
		return len(q.pending) == 0 && q.running == nil
	}
	r.until("the queues to empty", func() bool { return idle(r.checks) && idle(r.builds) })
}

func (r *rig) log() string { return string(must(os.ReadFile(r.logFile))) }

func (r *rig) wantLogged(text string, times int) {
	r.Helper()
	if got := strings.Count(r.log(), text); got != times {
		r.Errorf("%q is logged %d times, want %d:\n%s", text, got, times, r.log())
	}
}

// wantMetric takes a name between neso_snapshot_ and _total, or a build's result.
func (r *rig) wantMetric(name string, want float64) {
	r.Helper()
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(r.Cache)
	got := -1.0
	for _, family := range must(registry.Gather()) {
		for _, m := range family.GetMetric() {
			if family.GetName() == "neso_snapshot_"+name+"_total" || len(m.GetLabel()) == 1 && m.GetLabel()[0].GetValue() == name {
				got = m.GetCounter().GetValue()
			}
		}
	}
	if got != want {
		r.Errorf("%s is %v, want %v", name, got, want)
	}
}

func builders(spec backend.Spec) (ids []int) {
	text, _ := os.ReadFile(filepath.Join(spec.Dir, "builders"))
	for id := range strings.FieldsSeq(string(text)) {
		ids = append(ids, must(strconv.Atoi(id)))
	}
	return ids
}

func (r *rig) wantBuilds(spec backend.Spec, want int) {
	r.Helper()
	r.settle()
	if got := len(builders(spec)); got != want {
		r.Errorf("%s was built %d times, want %d", spec.Name, got, want)
	}
}
