package parking

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"time"

	"neso/internal/worker"
)

// A plan is what python/neso/_import_plan.py makes of a model's code.
type plan struct {
	Imports json.RawMessage `json:"imports"`
	// Modules are the model's own.
	Modules []string `json:"modules"`
	Hazard  string   `json:"hazard"`
	watched
}

// A planSlot keeps a model's plan from one start, or wake, to the next.
type planSlot struct {
	turn      chan struct{} // a lock on plan, so that instances which start together make one
	plan      *plan
	explained atomic.Value // the last reason that was logged
}

func (l *Lot) slotFor(p Program) *planSlot {
	key := p.key(fmt.Sprint(p.ModelFile, p.Imports))
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.plans[key] == nil {
		remember(l.plans, key, &planSlot{turn: make(chan struct{}, 1)})
	}
	return l.plans[key]
}

// get returns the plan, or why the model's workers cannot be forked.
func (s *planSlot) get(ctx context.Context, p Program) (_ *plan, err error) {
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if s.plan == nil || s.plan.changed() {
		if s.plan, err = makePlan(ctx, p); err != nil {
			return nil, fmt.Errorf("its imports could not be listed: %w", err)
		}
	}
	if s.plan.Hazard != "" {
		return nil, errors.New(s.plan.Hazard)
	}
	return s.plan, nil
}

// explain says why workers are not forked, but not again for each.
func (s *planSlot) explain(log *slog.Logger, reason error) {
	if s.explained.Swap(reason.Error()) != reason.Error() {
		log.Info("workers start plainly, not from a parked process", "reason", reason)
	}
}

func makePlan(ctx context.Context, p Program) (*plan, error) {
	if p.ModelFile == "" {
		return planOf(p.Imports), nil
	}
	helper, err := worker.StartHelper(ctx, worker.Command(func() *exec.Cmd {
		cmd := exec.Command(p.Python, filepath.Join(p.PackageDir, "neso", "_import_plan.py"), p.ModelFile)
		cmd.Env = p.Env
		return cmd
	}), p.Log)
	if err != nil {
		return nil, err
	}
	defer helper.Close()
	defer context.AfterFunc(ctx, helper.Close)()
	var made plan
	if err := json.NewDecoder(helper.Socket()).Decode(&made); err != nil {
		return nil, err
	}
	made.note()
	return &made, nil
}

func planOf(modules []string) *plan {
	var imports []map[string]any
	for _, module := range modules {
		imports = append(imports, map[string]any{"module": module, "names": []string{}, "optional": false, "vouched": true})
	}
	var made plan
	made.Imports, _ = json.Marshal(imports) // it holds only what encodes
	made.note()
	return &made
}

// watched is files and folders, and how they stood.
type watched struct {
	Sources []string `json:"sources"`
	state   string
}

func (w *watched) note()         { w.state = stateOf(w.Sources) }
func (w *watched) changed() bool { return w.state != stateOf(w.Sources) }

// stateOf knows a folder by the names in it, since Python's own caches change its time.
func stateOf(paths []string) string {
	var state bytes.Buffer
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			entries, _ := os.ReadDir(path)
			for _, entry := range entries {
				if entry.Name() != "__pycache__" {
					state.WriteString(entry.Name() + "/")
				}
			}
		} else if err == nil {
			fmt.Fprint(&state, info.Size(), " ", info.ModTime().Format(time.RFC3339Nano))
		}
		state.WriteByte(0)
	}
	return digest(state.Bytes())
}

func digest(data []byte) string {
	sum := sha256.Sum256(data)
	return string(sum[:])
}
