package isolated

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"neso/internal/backend"
	"neso/internal/worker"
)

// A Trier is a backend whose runtime can crash on a malformed file. The server opens
// such a file only after a child process has come through it.
type Trier interface {
	// Try opens the model, runs it briefly and closes it. It fails as Open would.
	Try(ctx context.Context, spec backend.Spec) error
}

const (
	// maxTried is the largest file that is opened twice. For a larger one a worker
	// costs less, so it runs there until a child has made its snapshot.
	maxTried = 256 << 20
	// trialLimit ends a trial that hangs.
	trialLimit = time.Minute
	// trialLinger keeps a process for the next model of a repository.
	trialLinger = 2 * time.Second
	maxPassed   = 1 << 14
)

// trials runs them, one at a time in each process.
type trials struct {
	opts Options

	mu     sync.Mutex
	idle   []*trialProcess
	passed map[string]bool // by Assessment.Likeness
}

type trialProcess struct {
	*worker.Worker
	linger *time.Timer
}

// run returns the hazard that the trial showed, or the error that a load would give.
func (t *trials) run(ctx context.Context, spec backend.Spec, likeness string) (hazard string, err error) {
	if t.hasPassed(likeness) {
		return "", nil
	}
	args, err := newOpenArgs(ctx, t.opts, spec, origin{})
	if err != nil {
		return "", err
	}
	args.Threads.Own = 1
	p, err := t.take(ctx)
	if err != nil {
		return "", err
	}
	limited, cancel := context.WithTimeout(ctx, trialLimit)
	defer cancel()
	if err = p.Call(limited, tryMethod, args, nil); err == nil {
		t.pass(likeness, p)
		return "", nil
	}
	p.Kill() // whatever went wrong may have damaged it
	switch {
	case ctx.Err() != nil:
		return "", ctx.Err()
	case errors.Is(limited.Err(), context.DeadlineExceeded):
		return "a trial of it did not finish", nil
	case worker.CauseOfDeath(err) != nil:
		return "in a trial, " + worker.CauseOfDeath(err).Error(), nil
	default:
		return "", err
	}
}

func (t *trials) hasPassed(likeness string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.passed[likeness]
}

func (t *trials) take(ctx context.Context) (*trialProcess, error) {
	t.mu.Lock()
	for len(t.idle) > 0 {
		p := t.idle[len(t.idle)-1]
		if t.idle = t.idle[:len(t.idle)-1]; p.linger.Stop() && p.Alive() {
			t.mu.Unlock()
			return p, nil
		}
		go p.Kill()
	}
	t.mu.Unlock()

	w, err := worker.Start(ctx, worker.Options{
		Spec: backend.Spec{Log: slog.New(slog.DiscardHandler)}, Launch: LaunchSelf(t.opts.Command, t.opts.Env),
		Setup: func(context.Context, *worker.Link) error { return nil },
	})
	if err != nil {
		return nil, err
	}
	w.SetExpendable(true)
	return &trialProcess{Worker: w}, nil
}

func (t *trials) pass(likeness string, p *trialProcess) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.passed == nil || len(t.passed) >= maxPassed {
		t.passed = map[string]bool{}
	}
	if likeness != "" {
		t.passed[likeness] = true
	}
	t.idle = append(t.idle, p)
	p.linger = time.AfterFunc(trialLinger, func() {
		t.mu.Lock()
		t.idle = slices.DeleteFunc(t.idle, func(other *trialProcess) bool { return other == p })
		t.mu.Unlock()
		p.Kill()
	})
}
