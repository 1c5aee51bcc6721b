package onnx

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"neso/internal/snapshot"
)

const (
	// firstRequestWait is how long packing holds back for a first request, which
	// needs all of the processors and of the memory's bandwidth.
	firstRequestWait = time.Second
	// Below smallPacked bytes a model may be one of thousands that wake for a request
	// or two. It is packed once smallRuns have cost it about what packing would.
	smallPacked = 8 << 20
	smallRuns   = 16
)

// packing is the background work that takes a model to its second stage.
type packing struct {
	small    bool
	begun    atomic.Bool   // the first run has begun
	runsLeft atomic.Int64  // until due
	due      chan struct{} // closed by the run that brings runsLeft to zero
	stop     func()        // returns once the work has ended
}

func newPacking(packedBytes int64) *packing {
	p := &packing{small: packedBytes < smallPacked, due: make(chan struct{})}
	if p.runsLeft.Store(1); p.small {
		p.runsLeft.Store(smallRuns)
	}
	return p
}

func (p *packing) endRun() {
	if p.runsLeft.Add(-1) == 0 {
		close(p.due)
	}
}

func (p *packing) start(m *model, saved *savedModel, log *slog.Logger) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	p.stop = func() {
		cancel()
		<-done
	}
	go func() {
		defer close(done)
		if !p.awaitTurn(ctx) {
			return
		}
		began := time.Now()
		switch packed, err := saved.reopenPacked(ctx); {
		case err == nil:
			m.replace(packed)
			log.Info("switched to packed weights", "took", time.Since(began).Round(time.Millisecond))
		case ctx.Err() == nil && !errors.Is(err, snapshot.ErrDamaged): // which has the model reloaded
			log.Warn("the packed weights did not open, so the model stays on its slower first stage; unload it and load it again", "error", err)
		}
	}()
}

// reopenPacked opens the second stage, from files that may have changed since the first.
func (s *savedModel) reopenPacked(ctx context.Context) (*stage, error) {
	damaged := func() bool { return s.intact != nil && !s.intact(ctx) }
	if damaged() {
		return nil, snapshot.ErrDamaged
	}
	packed, err := s.openStage(ctx, true)
	if err == nil && damaged() {
		packed.close()
		return nil, snapshot.ErrDamaged
	}
	return packed, err
}

// awaitTurn returns false if ctx ends first.
func (p *packing) awaitTurn(ctx context.Context) bool {
	var patience <-chan time.Time
	if !p.small {
		patience = time.After(firstRequestWait)
	}
	for {
		select {
		case <-p.due:
			return true
		case <-patience:
			if !p.begun.Load() {
				return true
			}
		case <-ctx.Done():
			return false
		}
	}
}
