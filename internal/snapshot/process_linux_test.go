package snapshot

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestMain(m *testing.M) {
	if os.Args[0] == "builder" {
		runBuilder(os.Args[1], model(os.Args[2]), len(os.Args) > 3)
		return
	}
	os.Exit(m.Run())
}

// runBuilder names each stage of a build, and waits there for a line of input.
func runBuilder(dir string, m model, fullDisk bool) {
	input := bufio.NewScanner(os.Stdin)
	at := func(stage string) {
		fmt.Println(stage)
		input.Scan()
	}
	if fullDisk {
		_ = syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 500, Max: 500})
	}
	stage := "starting"
	_, made, err := must(Open(Options{Dir: dir})).Build(context.Background(), Build{
		Recipe: func() (Recipe, error) {
			at(stage)
			stage = "sealed"
			return m.recipe()
		},
		Write: func(dir string) error {
			at("locked")
			_ = os.WriteFile(dir+"/copy", []byte("half"), 0o600)
			at("writing")
			if m.write(dir) != nil {
				return errors.New("a library's vague complaint")
			}
			return nil
		},
	})
	at(fmt.Sprintf("done: made=%v unwritable=%v", made, errors.Is(err, ErrUnwritable)))
}

type builder struct {
	*exec.Cmd
	input  io.Writer
	stages *bufio.Scanner
}

func startBuilder(t *testing.T, s *Store, m model, more ...string) *builder {
	cmd := &exec.Cmd{Path: "/proc/self/exe", Args: append([]string{"builder", s.opts.Dir, string(m)}, more...), Stderr: os.Stderr}
	b := &builder{cmd, must(cmd.StdinPipe()), bufio.NewScanner(must(cmd.StdoutPipe()))}
	ok(t, cmd.Start())
	t.Cleanup(b.kill)
	return b
}

func (b *builder) resume() { fmt.Fprintln(b.input) }

func (b *builder) runTo(t *testing.T, stage string) string {
	t.Helper()
	for b.stages.Scan() {
		if strings.HasPrefix(b.stages.Text(), stage) {
			return b.stages.Text()
		}
		b.resume()
	}
	t.Fatal("the builder never reached", stage)
	return ""
}

func (b *builder) kill() {
	_ = b.Process.Kill()
	_ = b.Wait()
}

func TestAKilledBuilderLeavesAllOrNothing(t *testing.T) {
	for stage, want := range map[string]error{"starting": ErrMiss, "locked": ErrMiss, "writing": ErrMiss, "sealed": ErrMiss, "done": nil} {
		for _, next := range []string{"the same model", "another"} {
			t.Run(stage+", then "+next, func(t *testing.T) {
				s, m := newStore(t, 0), newModel(t, 1000, 1)
				b := startBuilder(t, s, m)
				b.runTo(t, stage)
				b.kill()
				wantError(t, m.find(t, s), want)
				if next == "another" {
					m = newModel(t, 1000, 2)
				}
				m.build(t, s)
				ok(t, m.find(t, s))
				if left := names(s.path(buildingDir)); len(left) > 0 {
					t.Errorf("left %v", left)
				}
			})
		}
	}
}

func TestTwoProcessesBuildOnce(t *testing.T) {
	s, m := newStore(t, 0), newModel(t, 1000, 1)
	first, second := startBuilder(t, s, m), startBuilder(t, s, m)
	first.runTo(t, "writing")
	second.runTo(t, "starting")
	second.resume()

	// Neither a lookup nor a prune waits for the build, or harms it.
	wantError(t, m.find(t, s), ErrMiss)
	must(s.Prune(t.Context(), func(Info) bool { return true }))
	if work := must(filepath.Glob(s.path(buildingDir, "*/*/files/copy"))); len(work) != 1 {
		t.Fatalf("the work in progress is %v", work)
	}

	first.resume()
	if a, b := first.runTo(t, "done"), second.runTo(t, "done"); !strings.Contains(a, "made=true") || !strings.Contains(b, "made=false") {
		t.Errorf("the first is %q, and the second %q", a, b)
	}
	ok(t, m.find(t, s))
}

func TestAFullDiskIsToldFromABadModel(t *testing.T) {
	s, m := newStore(t, 0), newModel(t, 1000, 1)
	if got := startBuilder(t, s, m, "full").runTo(t, "done"); !strings.Contains(got, "unwritable=true") {
		t.Error(got)
	}
	wantError(t, m.find(t, s), ErrMiss)

	job, bad := m.job(), errors.New("bad model")
	job.Write = func(string) error { return bad }
	_, _, err := s.Build(t.Context(), job)
	wantError(t, err, bad)
}

type ownedBy struct {
	fs.FileInfo
	user int
}

func (o ownedBy) Sys() any { return &syscall.Stat_t{Uid: uint32(o.user)} }

func TestOnlyTheUserAndRootMayOwnAStore(t *testing.T) {
	info := must(os.Stat(string(newModel(t, 1, 1))))
	for user, want := range map[int]bool{0: true, os.Geteuid(): true, os.Geteuid() + 1: false} {
		if err := checkPrivate("store", ownedBy{info, user}); (err == nil) != want {
			t.Errorf("owned by %d: %v", user, err)
		}
	}
}
