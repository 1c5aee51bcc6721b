package worker

import (
	"context"
	"errors"
	"fmt"
	"time"
)

const (
	// A batch that nobody wants any more gets abandonedGrace, or abandonedFactor
	// times the longest so far. A slow model is not a hung one, and may take long to restart.
	abandonedGrace  = 10 * time.Second
	abandonedFactor = 4
	// measureEvery spaces out readings of a process's memory, which walk its page tables.
	measureEvery = 5 * time.Second
)

// watch kills a run that hangs. It reports true when the run has ended, and false at Close.
func (w *Worker) watch(r *run) bool {
	interval := time.Second
	if w.hangTimeout > 0 {
		interval = max(min(interval, w.hangTimeout/4), time.Millisecond)
	}
	hangs, measures := time.NewTicker(interval), time.NewTicker(measureEvery)
	defer hangs.Stop()
	defer measures.Stop()
	for {
		select {
		case <-r.life.Done():
			return true
		case <-w.life.Done():
			return false
		case <-measures.C:
			w.measure(r)
		case <-hangs.C:
			if err := r.hung(w.hangTimeout, w.patience); err != nil {
				// Or a model that is slow only while cold would be killed cold for ever.
				w.patience = min(2*w.patience, max(w.hangTimeout, abandonedGrace))
				r.stop(err)
			}
		}
	}
}

// Demand is Call for a method that a sound process serves. One that fails it, or takes
// longer than the hang timeout, is killed. The end of ctx only gives the call up.
func (w *Worker) Demand(ctx context.Context, method string, args any) error {
	w.mu.Lock()
	r := w.current
	w.mu.Unlock()
	if r == nil {
		return errors.New("its worker has ended")
	}
	if w.hangTimeout > 0 {
		defer time.AfterFunc(w.hangTimeout, func() { r.stop(errSilent(w.hangTimeout)) }).Stop()
	}
	err := r.Call(ctx, method, args, nil)
	if err != nil && ctx.Err() == nil {
		r.stop(fmt.Errorf("its worker was killed, as %w", err))
	}
	return err
}

// SetExpendable says whether the process is of use only while it lasts. If it then
// ends, that is no error, and it is never replaced.
func (w *Worker) SetExpendable(expendable bool) { w.expendable.Store(expendable) }

func errSilent(timeout time.Duration) error {
	return fmt.Errorf("its worker was killed after %v without an answer (the parameter neso.hang_timeout)", timeout)
}

func (w *Worker) measure(r *run) { w.memory.Store(new(r.process.memory())) }

// hung says why the other side should be given up on, or returns nil.
func (l *Link) hung(timeout, patience time.Duration) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.serving) > 0 || l.owed.Load() > 0 {
		l.progress() // it may be waiting for us
	}
	now, heard := l.now(), time.Duration(l.lastHeard.Load())
	grace := max(patience, abandonedFactor*l.longest)
	for _, b := range l.batches {
		switch silent := now - max(b.began, heard); {
		case !b.executing || timeout == 0:
		case silent > timeout:
			return errSilent(timeout)
		case b.wanted == 0 && min(silent, now-b.abandonedAt) > grace:
			return fmt.Errorf("its worker was killed, as it was still on a batch %v after the callers had gone", grace)
		}
	}
	return nil
}

func (l *Link) hasAnswered() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.answered
}
