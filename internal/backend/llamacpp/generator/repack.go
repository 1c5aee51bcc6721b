package generator

import (
	"context"
	"time"

	"neso/internal/cpu"
	"neso/internal/native/libc"
	"neso/internal/native/llama"
)

// repackDelay lets the first token reach its client before the cores are shared.
const repackDelay = 50 * time.Millisecond

// A repacking is the repacked model, from the start of its loading. It belongs to the loop.
type repacking struct {
	cancel context.CancelFunc
	// loaded is closed once model or err is set.
	loaded  chan struct{}
	model   *llama.Model
	err     error
	settled bool
}

func (g *Generator) wantsRepacking() bool {
	return g.options.Repack != RepackNever && g.repacking == nil && g.gainsByRepacking
}

// startRepacking loads the model again in the background.
func (g *Generator) startRepacking(delay time.Duration) {
	ctx, cancel := context.WithCancel(context.Background())
	r := &repacking{cancel: cancel, loaded: make(chan struct{})}
	g.repacking = r
	// With a thread more than cores, each barrier would wait for one that is not running.
	if g.options.Threads >= cpu.Limit() {
		g.runner.setThreads(max(1, g.options.Threads-1))
	}
	go func() {
		defer signal(g.loop.wake)
		defer close(r.loaded)
		select {
		case <-time.After(delay):
			r.model, r.err = g.library.LoadModel(ctx, g.options.Paths, llama.ModelOptions{Repack: true})
		case <-ctx.Done():
			r.err = ctx.Err()
		}
	}()
}

// adoptRepacked moves the sequences to the repacked model, if it has just been loaded.
func (g *Generator) adoptRepacked() {
	r, s := g.repacking, g.loop.scheduler
	if r == nil || r.settled {
		return
	}
	select {
	case <-r.loaded:
	default:
		return
	}
	r.settled = true
	g.runner.setThreads(g.options.Threads)
	if s.verify() != nil {
		return
	}
	if r.err != nil {
		g.options.Log.Warn("cannot repack the weights, so they are used as they are mapped, which is slower", "error", r.err)
		return
	}
	g.embedder.drop()
	if g.runner.Context == nil {
		g.runner.model = r.model
	} else if err := g.runner.moveTo(r.model); err != nil {
		s.failAll(err)
	}
	// The pages of what was copied are no longer read. The rest come back as they are touched.
	g.mapping.release()
	g.repacked.Store(r.model.Copied)
	libc.TrimHeapSoon()
	g.options.Log.Debug("moved to repacked weights", "bytes", r.model.Copied)
}

// dropRepacked returns to the mapped model, after the contexts are freed.
func (g *Generator) dropRepacked() {
	r := g.repacking
	if r == nil {
		return
	}
	r.cancel()
	if <-r.loaded; r.model != nil {
		r.model.Close()
	}
	g.repacking, g.runner.model = nil, g.model
	g.runner.setThreads(g.options.Threads)
	g.repacked.Store(0)
}
