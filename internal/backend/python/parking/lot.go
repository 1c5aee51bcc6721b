// Package parking starts Python workers by forking a process that has already imported
// their libraries. Where that is not safe, or goes wrong, a worker starts plainly.
// python/neso/_parked.py is the other side.
package parking

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os/exec"
	"strconv"
	"sync"
	"time"

	"neso/internal/worker"
)

const (
	mostParked = 8
	// idleLife is how long a parked process is kept after its last worker.
	idleLife = 30 * time.Minute
	// mostNotes bounds the plans and the refusals that are remembered.
	mostNotes = 4096
)

// A Program says how a model's workers run.
type Program struct {
	Python string
	// Env is the whole environment, as in exec.Cmd.
	Env []string
	// PackageDir holds the package neso.
	PackageDir string
	// EnvironmentID changes whenever the interpreter or its packages do.
	EnvironmentID string
	// ModelFile is read for its imports. Without one, Imports are the modules to park,
	// and with none of those every worker starts plainly.
	ModelFile string
	Imports   []string
	Log       *slog.Logger
}

// command runs the main function of one of the package's modules.
func (p Program) command(module string) *exec.Cmd {
	// Go's escapes for a string are Python's too. The empty entry is the working directory.
	code := fmt.Sprintf("import sys; sys.path[:] = [%s, *filter(None, sys.path)]; from neso.%s import main; main()", strconv.Quote(p.PackageDir), module)
	cmd := exec.Command(p.Python, "-c", code)
	cmd.Env = p.Env
	return cmd
}

// key is equal for programs that run alike, and have the same detail.
func (p Program) key(detail string) string {
	return digest(fmt.Appendf(nil, "%q %q %q %q %q", p.Python, p.Env, p.PackageDir, p.EnvironmentID, detail))
}

// A Lot keeps the parked processes of a server.
type Lot struct {
	log      *slog.Logger
	most     int
	idleLife time.Duration
	running  sync.WaitGroup

	mu      sync.Mutex // never held while waiting for a process
	plans   map[string]*planSlot
	current map[string]*parked // by environment and imports
	refused map[string]error   // likewise, why there will be none
	all     map[*parked]bool   // with those that only wait for their workers to end
	closed  bool
}

// New returns an empty lot.
func New(log *slog.Logger) *Lot {
	return &Lot{
		log: log, most: mostParked, idleLife: idleLife,
		plans: map[string]*planSlot{}, current: map[string]*parked{}, refused: map[string]error{}, all: map[*parked]bool{},
	}
}

// Launcher forks from a parked process where that is safe, and otherwise starts Python.
func (l *Lot) Launcher(p Program) worker.Launcher {
	plain := worker.Command(func() *exec.Cmd { return p.command("_worker") })
	if p.ModelFile == "" && len(p.Imports) == 0 {
		return plain
	}
	return func(ctx context.Context, files worker.Files) (int, func() error, error) {
		slot := l.slotFor(p)
		plan, err := slot.get(ctx, p)
		if err == nil {
			var pid int
			var wait func() error
			if pid, wait, err = l.launch(ctx, p, plan, files); err == nil {
				return pid, wait, nil
			}
		}
		if ctx.Err() != nil {
			return 0, nil, ctx.Err()
		}
		slot.explain(p.Log, err)
		return plain(ctx, files)
	}
}

// errOutdated is a parked process that has died, or whose libraries have changed.
var errOutdated = errors.New("its parked process could not be used")

func (l *Lot) launch(ctx context.Context, p Program, plan *plan, files worker.Files) (pid int, wait func() error, err error) {
	for range 2 {
		var k *parked
		if k, err = l.acquire(p, plan); err != nil {
			return 0, nil, err
		}
		pid, ended, err := k.launch(ctx, plan.Modules, files)
		if err == nil {
			if k.hazard == nil {
				p.Log.Debug("forked a worker", "pid", pid, "parked", k.PID())
			} else {
				l.slotFor(p).explain(p.Log, k.hazard)
			}
			return pid, func() error {
				defer l.release(k)
				return ended()
			}, nil
		}
		outdated := errors.Is(err, errOutdated)
		if outdated {
			l.retire(k)
		}
		if l.release(k); !outdated {
			return 0, nil, err
		}
	}
	return 0, nil, errOutdated
}

// acquire returns the parked process for a plan, which may still be importing. It
// stays until release.
func (l *Lot) acquire(p Program, plan *plan) (*parked, error) {
	key := p.key(string(plan.Imports))
	l.mu.Lock()
	defer l.mu.Unlock()
	k := l.current[key]
	switch {
	case l.closed:
		return nil, errors.New("the server is stopping")
	case l.refused[key] != nil:
		return nil, l.refused[key]
	case k == nil:
		if !l.makeRoom() {
			return nil, fmt.Errorf("all %d parked processes are in use for other imports", l.most)
		}
		helper, err := worker.StartHelper(context.Background(), worker.Command(func() *exec.Cmd { return p.command("_parked") }), l.log)
		if err != nil {
			return nil, err
		}
		k = &parked{Helper: helper, key: key, ready: make(chan struct{})}
		l.current[key], l.all[k] = k, true
		l.running.Go(func() { l.attend(k, plan, p.Log) })
	}
	k.users++
	return k, nil
}

// attend follows a process from its start to its end.
func (l *Lot) attend(k *parked, plan *plan, log *slog.Logger) {
	began := time.Now()
	go func() {
		_ = k.Wait()
		k.Close() // what its imports started may hold the socket open
	}()
	k.prepare(plan.Imports)
	if refusal := k.refusal(); refusal != nil {
		l.mu.Lock()
		remember(l.refused, k.key, refusal)
		l.mu.Unlock()
		l.retire(k)
	} else if !k.lost {
		log.Info("parked a process to fork workers from", "pid", k.PID(), "took", time.Since(began).Round(time.Millisecond))
	}
	close(k.ready)

	status := k.Wait()
	k.Close()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.current[k.key] == k {
		l.log.Warn("a parked process died; the next worker to start replaces it", "pid", k.PID(), "cause", status)
	}
	delete(l.all, k)
	l.dismiss(k)
}

// makeRoom ends the process that has been idle for longest, if the lot is full.
func (l *Lot) makeRoom() bool {
	var oldest *parked
	count := 0
	for k := range l.all {
		if !k.taken.Load() {
			count++
		}
		if k.users == 0 && (oldest == nil || k.idleSince.Before(oldest.idleSince)) {
			oldest = k
		}
	}
	if count < l.most {
		return true
	}
	if oldest != nil {
		l.dismiss(oldest)
	}
	return oldest != nil
}

func (l *Lot) release(k *parked) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if k.users--; k.users > 0 {
		return
	}
	if l.current[k.key] != k {
		l.dismiss(k)
		return
	}
	k.idleSince = time.Now()
	if k.expiry != nil {
		k.expiry.Stop()
	}
	k.expiry = time.AfterFunc(l.idleLife, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if k.users == 0 && time.Since(k.idleSince) >= l.idleLife {
			l.dismiss(k)
		}
	})
}

// retire gives k no more workers. It stays for those it has, to report how they end.
func (l *Lot) retire(k *parked) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.current[k.key] == k {
		delete(l.current, k.key)
	}
	if k.users == 0 {
		l.dismiss(k)
	}
}

// dismiss kills k, without waiting. l.mu is held.
func (l *Lot) dismiss(k *parked) {
	if l.current[k.key] == k {
		delete(l.current, k.key)
	}
	if k.expiry != nil {
		k.expiry.Stop()
	}
	if l.all[k] {
		delete(l.all, k)
		go k.Close()
	}
}

// Close returns when the parked processes are gone. Close their workers first.
func (l *Lot) Close() {
	l.mu.Lock()
	l.closed = true
	for k := range l.all {
		l.dismiss(k)
	}
	l.mu.Unlock()
	l.running.Wait()
}

func remember[V any](notes map[string]V, key string, value V) {
	if len(notes) >= mostNotes {
		clear(notes)
	}
	notes[key] = value
}
