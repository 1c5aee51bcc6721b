package parking

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"neso/internal/worker"
)

// probe takes the place of the real worker, which needs NumPy. It imports a model,
// describes its own process, and then runs each line that it is sent.
const probe = `
import json, os, random, runpy, signal, sys

def main():
    signal.signal(signal.SIGINT, print), signal.signal(signal.SIGTERM, print)
    link = open(3, closefd=False)
    model = json.loads(link.readline())
    sys.path.insert(0, os.path.dirname(model))
    runpy.run_path(model)
    os.write(3, json.dumps({
        "Parent": os.getppid(), "Group": os.getpgrp(), "Random": random.random(),
        "Same": {
            "descriptors": {n: os.get_inheritable(n) for n in range(64) if os.path.exists(f"/proc/self/fd/{n}")},
            "handlers": [str(signal.getsignal(n)) for n in range(1, 32)],
            "wakeup": signal.set_wakeup_fd(-1), "environment": dict(os.environ), "path": sys.path, "argv": sys.argv,
        },
    }).encode() + b"\n")
    for line in link:
        exec(line)
`

// counted is a library that notes each time that it is imported.
const counted = "with open(__file__ + '.imports', 'a') as f: f.write('x')\n"

type fixture struct {
	*testing.T
	lot  *Lot
	root string
	logs syncBuffer
}

type syncBuffer struct {
	sync.Mutex
	text strings.Builder
}

func (b *syncBuffer) Write(p []byte) (int, error) {
	b.Lock()
	defer b.Unlock()
	return b.text.Write(p)
}

func (b *syncBuffer) String() string {
	b.Lock()
	defer b.Unlock()
	return b.text.String()
}

// python is the interpreter itself, as a version manager's shim is slow.
var python = sync.OnceValues(func() ([]byte, error) {
	return exec.Command("python3", "-c", "import sys; print(sys.executable, end='')").Output()
})

func newFixture(t *testing.T, root string) *fixture {
	f := &fixture{T: t, root: root}
	f.lot = New(slog.New(slog.NewTextHandler(&f.logs, nil)))
	t.Cleanup(func() {
		if f.lot.Close(); t.Failed() {
			t.Log(f.logs.String())
		}
	})
	for _, name := range []string{"_parked.py", "_import_plan.py", "_exit.py", "_sources.py"} {
		code, err := os.ReadFile(filepath.Join("../../../../python/neso", name))
		f.must(err)
		f.write("package/neso/"+name, string(code))
	}
	f.write("package/neso/__init__.py", "")
	f.write("package/neso/_link.py", "")
	f.write("package/neso/_host.py", "class current: notify = print")
	f.write("package/neso/_worker.py", probe)
	f.library("heavy", "")
	return f
}

func setUp(t *testing.T) *fixture {
	t.Parallel()
	return newFixture(t, t.TempDir())
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) write(name, text string) string {
	path := filepath.Join(f.root, name)
	f.must(errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)))
	return path
}

func (f *fixture) library(name, code string) {
	f.write("site/"+name+".py", counted+code)
	f.write("site/"+name+".py.imports", "")
}

func (f *fixture) wantImports(library string, want int) {
	f.Helper()
	if marks, _ := os.ReadFile(filepath.Join(f.root, "site", library+".py.imports")); len(marks) != want {
		f.Errorf("%s was imported %d times, want %d", library, len(marks), want)
	}
}

func (f *fixture) wantLogged(text string, want int) {
	f.Helper()
	if got := strings.Count(f.logs.String(), text); got != want {
		f.Errorf("the log has %q %d times, want %d", text, got, want)
	}
}

func (f *fixture) model(name, code string) Program {
	path, err := python()
	f.must(err)
	return Program{
		Python: string(path), Env: []string{"PYTHONPATH=" + filepath.Join(f.root, "site")}, PackageDir: filepath.Join(f.root, "package"),
		EnvironmentID: "one", ModelFile: f.write("models/"+name+"/1/model.py", code), Log: f.lot.log,
	}
}

type running struct {
	*worker.Helper
	Parent, Group int
	Random        float64
	Same          map[string]any
}

func (r *running) forked() bool    { return r.Parent != os.Getpid() }
func (r *running) run(line string) { fmt.Fprintln(r.Socket(), line) }

func (f *fixture) start(p Program) *running {
	f.Helper()
	r, err := f.launch(f.lot.Launcher(p), p)
	f.must(err)
	return r
}

func (f *fixture) launch(launch worker.Launcher, p Program) (*running, error) {
	helper, err := worker.StartHelper(f.Context(), launch, p.Log)
	if err != nil {
		return nil, err
	}
	f.Cleanup(helper.Close)
	r := &running{Helper: helper}
	return r, errors.Join(json.NewEncoder(r.Socket()).Encode(p.ModelFile), json.NewDecoder(r.Socket()).Decode(r))
}

func alive(pid int) bool {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return err == nil && !strings.Contains(string(stat), ") Z")
}

func (f *fixture) awaitEnd(pids ...int) {
	f.Helper()
	for _, pid := range pids {
		for began := time.Now(); alive(pid); time.Sleep(5 * time.Millisecond) {
			if time.Since(began) > 20*time.Second {
				f.Fatalf("process %d is still running", pid)
			}
		}
	}
}

func TestForksAreLikeFreshWorkers(t *testing.T) {
	f := setUp(t)
	f.library("heavy", "import signal; signal.signal(signal.SIGCHLD, print)")
	p := f.model("m", "import heavy")
	workers := make([]*running, 3)
	errs := make([]error, len(workers))
	var starts sync.WaitGroup
	for i := range workers {
		starts.Go(func() { workers[i], errs[i] = f.launch(f.lot.Launcher(p), p) })
	}
	starts.Wait()
	f.must(errors.Join(errs...))
	f.wantImports("heavy", 1)

	fresh, err := f.launch(worker.Command(func() *exec.Cmd { return p.command("_worker") }), p)
	f.must(err)
	randoms := map[float64]bool{}
	for _, w := range workers {
		if !w.forked() || w.Parent != workers[0].Parent || w.Group != w.PID() || randoms[w.Random] {
			t.Errorf("worker %d has parent %d, group %d and random number %v", w.PID(), w.Parent, w.Group, w.Random)
		}
		randoms[w.Random] = true
		if diff := cmp.Diff(fresh.Same, w.Same); diff != "" {
			t.Errorf("a fork differs (-fresh +forked):\n%s", diff)
		}
	}
}

func TestExitStatusesArrive(t *testing.T) {
	f := setUp(t)
	p := f.model("m", "import heavy")
	for line, want := range map[string]string{
		"sys.exit()": "<nil>", "os._exit(3)": "exit status 3", "1/0": "exit status 1", "os.kill(os.getpid(), 9)": "signal: killed",
	} {
		w := f.start(p)
		w.run(line)
		if got := fmt.Sprint(w.Wait()); got != want || !w.forked() {
			t.Errorf("%s: got %q, want %q; forked: %v", line, got, want, w.forked())
		}
	}
	f.wantImports("heavy", 1)
}

func TestSharing(t *testing.T) {
	f := setUp(t)
	f.library("other", "")
	first := f.start(f.model("a", "import heavy"))
	first.Close()
	if same := f.start(f.model("b", "import json\nimport heavy\nx = 1")); same.Parent != first.Parent {
		t.Error("models with the same imports have different parked processes")
	}
	upgraded, variable := f.model("c", "import heavy"), f.model("d", "import heavy")
	upgraded.EnvironmentID, variable.Env = "two", append(variable.Env, "X=1")
	for _, p := range []Program{upgraded, variable, f.model("b", "import other")} {
		if w := f.start(p); !w.forked() || w.Parent == first.Parent {
			t.Errorf("%+v has the parent %d, and the first model %d", p, w.Parent, first.Parent)
		}
	}
}

func TestUnsafeImportsStartPlainlyAndOnce(t *testing.T) {
	for reason, code := range map[string]string{
		"start threads":       "import _thread, time; _thread.start_new_thread(time.sleep, (60,))",
		"keep socket":         "import socket; pair = socket.socketpair()",
		"map shared memory":   "import mmap; shared = mmap.mmap(-1, 8)",
		"tensorflow does not": "import sys; sys.modules['tensorflow'] = sys",
	} {
		t.Run(reason, func(t *testing.T) {
			f := setUp(t)
			f.library("heavy", code)
			p := f.model("m", "import heavy")
			for starts := 1; starts <= 2; starts++ {
				w := f.start(p)
				f.wantImports("heavy", starts)
				if w.run("os._exit(4)"); w.forked() || w.Group != w.PID() || fmt.Sprint(w.Wait()) != "exit status 4" {
					t.Errorf("worker %d has parent %d and group %d, and ended with %v", w.PID(), w.Parent, w.Group, w.Wait())
				}
			}
			f.wantLogged(reason, 1)
		})
	}
}

func TestModelsThatMustStartPlainly(t *testing.T) {
	f := setUp(t)
	f.library("picky", "import os; assert os.environ['MODE'] == 'on'")
	if f.start(f.model("a", "import os\nos.environ['MODE'] = 'on'\nimport picky")).forked() {
		t.Error("forked a model that sets a variable first")
	}
	f.wantImports("picky", 1)
	f.wantLogged("line 2 of model.py", 1)

	p := f.model("b", "import heavy")
	f.start(p)
	f.write("models/b/1/heavy.py", "")
	if f.start(p).forked() {
		t.Error("forked a model that shadows a library")
	}

	f.library("curious", "try: import plugin\nexcept ImportError: plugin = None")
	f.write("models/d/1/plugin.py", "")
	f.start(f.model("d", "import curious; assert curious.plugin"))
	f.wantLogged("looks for its module plugin", 1)

	if _, err := f.launch(f.lot.Launcher(f.model("c", "import absent")), f.model("c", "import absent")); err == nil {
		t.Error("a model with a missing import started")
	}
	f.wantLogged("importing absent raised ModuleNotFoundError", 1)
}

func TestAParkedProcessIsReplaced(t *testing.T) {
	f := setUp(t)
	p := f.model("m", "import heavy")
	orphan := f.start(p)
	f.must(syscall.Kill(orphan.Parent, syscall.SIGKILL))
	f.awaitEnd(orphan.Parent)
	second := f.start(p)
	if !second.forked() || second.Parent == orphan.Parent || !alive(orphan.PID()) {
		t.Errorf("the parents are %d and %d; the first worker lives: %v", orphan.Parent, second.Parent, alive(orphan.PID()))
	}
	if orphan.run("os._exit(1)"); orphan.Wait() == nil || alive(orphan.PID()) {
		t.Errorf("the orphan's end was reported as %v", orphan.Wait())
	}

	f.library("heavy", "# edited")
	if third := f.start(p); !third.forked() || third.Parent == second.Parent {
		t.Error("a worker was forked with a library that has since changed")
	}
	if second.run("os._exit(5)"); fmt.Sprint(second.Wait()) != "exit status 5" {
		t.Errorf("a worker of the replaced process ended with %v", second.Wait())
	}
	f.awaitEnd(second.Parent)
}

func TestBounds(t *testing.T) {
	f := setUp(t)
	f.lot.most = 1
	f.library("other", "")
	a, b := f.model("a", "import heavy"), f.model("b", "import other")
	first := f.start(a)
	if f.start(b).forked() {
		t.Error("a second process was parked in a lot for one")
	}
	first.Close()
	second := f.start(b)
	f.awaitEnd(first.Parent)

	f.lot.mu.Lock()
	f.lot.idleLife = time.Millisecond
	f.lot.mu.Unlock()
	second.Close()
	f.awaitEnd(second.Parent)

	last := f.start(a)
	if f.lot.Close(); !last.forked() || alive(last.Parent) {
		t.Errorf("process %d outlived Close, or was never parked", last.Parent)
	}
}

func TestAStartCanBeCancelledDuringItsImports(t *testing.T) {
	f := setUp(t)
	f.library("heavy", "import time; time.sleep(60)")
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	p := f.model("m", "import heavy")
	if _, err := worker.StartHelper(ctx, f.lot.Launcher(p), p.Log); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v, want the context's error", err)
	}
}

func TestNothingOutlivesAKilledServer(t *testing.T) {
	const variable = "PARKING_TEST_ROOT"
	if root := os.Getenv(variable); root != "" {
		f := newFixture(t, root)
		// Neither process is reading its socket, so only their lifelines can end them.
		w := f.start(f.model("m", "import heavy"))
		w.run("import time; time.sleep(60)")
		f.must(syscall.Kill(w.Parent, syscall.SIGSTOP))
		fmt.Println(w.PID(), w.Parent)
		time.Sleep(time.Minute)
	}
	f := setUp(t)
	server := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	server.Env = append(os.Environ(), variable+"="+t.TempDir())
	out, err := server.StdoutPipe()
	f.must(errors.Join(err, server.Start()))
	var child, parked int
	_, err = fmt.Fscanln(bufio.NewReader(out), &child, &parked)
	f.must(errors.Join(err, server.Process.Kill()))
	_ = server.Wait()
	f.awaitEnd(child, parked)
}
