package artifacts

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"neso/internal/backend"
	"neso/internal/pb"
	"neso/internal/snapshot"
	"neso/internal/worker"
)

// A fixture is a model's folder and a store. Its workers make the calls that
// python/neso/_snapshot.py does.
type fixture struct {
	*testing.T
	root        string
	opts        snapshot.Options
	store       *snapshot.Store
	spec        backend.Spec
	environment string
	size        int // of what a build writes

	builds, warnings atomic.Int32
	events           sync.Map
}

func (f *fixture) Write(line []byte) (int, error) {
	if f.Log(string(line)); strings.Contains(string(line), "level=WARN") {
		f.warnings.Add(1)
	}
	return len(line), nil
}

func setUp(t *testing.T) *fixture {
	t.Parallel()
	f := &fixture{T: t, root: t.TempDir(), environment: "one", size: 100}
	f.opts = snapshot.Options{Dir: filepath.Join(f.root, "store"), Count: func(e snapshot.Event) { f.events.Store(e, true) }}
	f.spec = backend.Spec{
		Name: "m", Version: 1, Dir: filepath.Join(f.root, "m"), VersionDir: filepath.Join(f.root, "m/1"),
		Config: &pb.ModelConfig{Name: "m"}, Log: slog.New(slog.NewTextHandler(f, nil)),
	}
	f.write("m/1/model.py", "code")
	f.restart()
	return f
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) write(name, text string) {
	path := filepath.Join(f.root, name)
	f.must(errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)))
}

func (f *fixture) restart() {
	var err error
	f.store, err = snapshot.Open(f.opts)
	f.must(err)
}

func (f *fixture) want(builds, warnings int32, events ...snapshot.Event) {
	f.Helper()
	if f.builds.Load() != builds || f.warnings.Load() != warnings {
		f.Errorf("got %d builds and %d warnings, want %d and %d", f.builds.Load(), f.warnings.Load(), builds, warnings)
	}
	for _, e := range events {
		if _, ok := f.events.Load(e); !ok {
			f.Errorf("%q was not counted", e)
		}
	}
}

type opened struct {
	*fixture
	methods worker.Methods
	release func()
}

func (f *fixture) open() opened {
	methods, release := Methods(f.store, f.spec, f.environment)
	f.Cleanup(release)
	return opened{f, methods, release}
}

func (m opened) call(ctx context.Context, method string, args any) any {
	encoded, _ := json.Marshal(args)
	result, err := m.methods[method](ctx, encoded)
	if err != nil {
		m.Errorf("%s: %v", method, err)
	}
	return result
}

// snapshot returns the folder that the worker was given, and whether it ends up mapping it.
func (m opened) snapshot(key string, outcome report) (dir string, mapped bool) {
	at, ok := m.call(m.Context(), "snapshot_open", openArgs{Key: key}).(place)
	if !at.Build {
		return at.Dir, ok
	}
	m.builds.Add(1)
	if err := os.WriteFile(filepath.Join(at.Dir, "memory"), make([]byte, m.size), 0o600); err != nil {
		m.Error(err)
	}
	outcome.Dir = at.Dir
	return at.Dir, m.call(m.Context(), "snapshot_commit", outcome) != ""
}

// load opens the model, takes a snapshot that must succeed, and closes it.
func (f *fixture) load() string {
	f.Helper()
	m := f.open()
	defer m.release()
	dir, mapped := m.snapshot("k", report{})
	if !mapped {
		f.Error("the worker had to do without a snapshot")
	}
	return dir
}

func TestWhatRebuilds(t *testing.T) {
	f := setUp(t)
	f.load()
	for _, name := range []string{"m/1/__pycache__/model.pyc", "m/2/model.py", "m/env/pyvenv.cfg", "m/env/lib/x.py", "m/1/conda/conda-meta/x", "m/.git/HEAD"} {
		f.write(name, "x")
	}
	f.must(errors.Join(os.Symlink("nowhere", filepath.Join(f.root, "m/dangling")), os.Mkdir(filepath.Join(f.root, "m/data"), 0o700), os.Symlink(".", filepath.Join(f.root, "m/data/circle"))))
	f.load()
	f.want(1, 0, snapshot.Hit, snapshot.Missed, snapshot.Built)

	f.write("elsewhere/weights", "a")
	for i, change := range []func(){
		func() { f.write("m/1/model.py", "edit") },
		func() { f.write("m/data/7/vocabulary", "x") },
		func() { f.must(os.Symlink("../../elsewhere", filepath.Join(f.root, "m/1/linked"))) },
		func() { f.write("elsewhere/weights", "b") },
		func() { f.environment = "two" },
		func() { f.spec.Config = &pb.ModelConfig{Name: "m", MaxBatchSize: 4} },
	} {
		change()
		f.load()
		f.load()
		f.want(int32(i+2), 0)
	}
	f.open().snapshot("another key", report{})
	f.want(8, 0)
}

func TestInstancesAndServersBuildOnce(t *testing.T) {
	f := setUp(t)
	var workers sync.WaitGroup
	for range 3 {
		f.restart()
		m := f.open()
		for range 3 {
			workers.Go(func() {
				if _, mapped := m.snapshot("k", report{}); !mapped {
					t.Error("a worker had to do without")
				}
			})
		}
	}
	workers.Wait()
	f.want(1, 0)
}

func TestADeadOrRaisingBuilderLeavesTheTurnToAnother(t *testing.T) {
	f := setUp(t)
	m := f.open()
	link, die := context.WithCancel(t.Context())
	first, _ := m.call(link, "snapshot_open", openArgs{Key: "k"}).(place)
	die()
	if _, mapped := m.snapshot("k", report{Abandoned: true}); mapped || !first.Build {
		t.Errorf("the first worker got %+v, and an abandoned build was committed: %v", first, mapped)
	}
	f.load()
	f.want(2, 0, snapshot.Failed)
}

func TestResultsThatCannotBeKeptWarnOnce(t *testing.T) {
	for name, c := range map[string]struct {
		outcome report
		limit   int64
		builds  int32
		event   snapshot.Event
	}{
		"unpicklable": {report{Error: "TypeError: cannot pickle"}, 0, 1, snapshot.Unsupported},
		"too large":   {report{}, 50, 1, snapshot.Unsupported},
		"full":        {report{Error: "OSError", Errno: syscall.ENOSPC, Passing: true}, 0, 3, snapshot.NoRoom},
		"no memory":   {report{Error: "MemoryError", Passing: true}, 0, 3, snapshot.Failed},
	} {
		t.Run(name, func(t *testing.T) {
			f := setUp(t)
			f.opts.MaxSize = c.limit
			f.restart()
			for range 3 {
				if _, mapped := f.open().snapshot("k", c.outcome); mapped {
					t.Error("it was committed")
				}
			}
			f.want(c.builds, 1, c.event)
		})
	}
}

func TestWorkersDoWithout(t *testing.T) {
	for name, c := range map[string]struct {
		arrange  func(*fixture)
		warnings int32
	}{
		"off": {func(f *fixture) { f.store = nil }, 0},
		"opted out": {func(f *fixture) {
			f.spec.Config.Parameters = map[string]*pb.ModelParameter{"neso.snapshot": {StringValue: "false"}}
		}, 0},
		"unwritable": {func(f *fixture) { f.write("store", "a file") }, 1},
		"untrusted":  {func(f *fixture) { f.must(errors.Join(os.Mkdir(f.opts.Dir, 0o700), os.Chmod(f.opts.Dir, 0o777))) }, 1},
	} {
		t.Run(name, func(t *testing.T) {
			f := setUp(t)
			c.arrange(f)
			for range 2 {
				if dir, _ := f.open().snapshot("k", report{}); dir != "" {
					t.Errorf("the worker was given %s", dir)
				}
			}
			f.want(0, c.warnings)
		})
	}
}

func TestOldCodeDoesNotBuildForNewFiles(t *testing.T) {
	f := setUp(t)
	m := f.open()
	time.Sleep(20 * time.Millisecond) // a tick of the file system's clock
	f.write("m/1/model.py", "edit")
	m.snapshot("k", report{})
	f.want(0, 1)
}

func TestEntriesAreHeldUntilRelease(t *testing.T) {
	f := setUp(t)
	m := f.open()
	m.snapshot("k", report{})
	for _, want := range []int{0, 1} {
		pruned, err := f.store.Prune(t.Context(), func(snapshot.Info) bool { return true })
		if err != nil || len(pruned.Removed) != want {
			t.Errorf("pruned %+v, %v; want %d removed", pruned, err, want)
		}
		m.release()
	}
}

// damage changes a byte of the entry, as a new server will find it.
func (f *fixture) damage() {
	f.load()
	path := filepath.Join(f.load(), "memory")
	f.must(errors.Join(os.Chmod(path, 0o600), os.WriteFile(path, append(make([]byte, f.size-1), 1), 0o600)))
	f.restart()
}

func TestDamage(t *testing.T) {
	const large = 9 << 20
	t.Run("small", func(t *testing.T) {
		f := setUp(t)
		f.damage()
		f.load()
		f.want(2, 1, snapshot.Damaged)
	})
	t.Run("large, verified before", func(t *testing.T) {
		f := setUp(t)
		f.size, f.opts.VerifyBefore = large, true
		f.damage()
		f.load()
		f.want(2, 1, snapshot.Damaged)
	})
	t.Run("large, verified in the background", func(t *testing.T) {
		f := setUp(t)
		f.size = large
		f.damage()
		unfit := make(chan struct{})
		f.spec.Unfit = func() { close(unfit) }
		f.open().snapshot("k", report{})
		f.want(1, 0)
		<-unfit
		f.load()
		f.want(2, 1, snapshot.Damaged)
	})
	t.Run("does not load", func(t *testing.T) {
		f := setUp(t)
		f.load()
		m := f.open()
		dir, _ := m.snapshot("k", report{})
		for range 2 {
			m.call(t.Context(), "snapshot_reject", report{Dir: dir, Error: "AttributeError"})
		}
		m.snapshot("k", report{})
		f.want(2, 1, snapshot.Damaged)
	})
}
