// Package engine is the one way into the models. It picks a request's version,
// checks the request, hands it to the scheduler and counts the outcome.
package engine

import (
	"context"
	"io"
	"sync/atomic"

	"neso/internal/infer"
	"neso/internal/lifecycle"
)

// Options configure an Engine.
type Options struct {
	ServerName, ServerVersion string
	// StrictReadiness makes the server ready only while every model is.
	StrictReadiness bool
	Models          lifecycle.Options
}

// Engine implements api.Server.
type Engine struct {
	opts              Options
	models            *lifecycle.Manager
	waits             waits
	started, draining atomic.Bool
}

// New returns an engine with nothing loaded.
func New(opts Options) *Engine {
	e := &Engine{opts: opts}
	e.models = lifecycle.New(opts.Models, e)
	return e
}

// Start loads the models. One that fails shows in Statuses; an error means that
// a repository cannot be read, or that ctx ended.
func (e *Engine) Start(ctx context.Context) error {
	if err := e.models.Start(ctx); err != nil {
		return err
	}
	e.started.Store(true)
	return nil
}

// Statuses lists the versions that the engine has tried to load.
func (e *Engine) Statuses() []lifecycle.Status { return e.models.Statuses() }

// BeginDrain drops readiness and ends batching delays. Requests are still served.
func (e *Engine) BeginDrain() {
	e.draining.Store(true)
	e.models.Flush()
}

// Close refuses new requests, waits for accepted ones until ctx ends, and unloads.
func (e *Engine) Close(ctx context.Context) error {
	e.draining.Store(true)
	return e.models.Close(ctx)
}

// Load implements infer.Controller.
func (e *Engine) Load(ctx context.Context, model string, override infer.Override) error {
	return e.models.Load(ctx, model, override)
}

// Unload implements infer.Controller.
func (e *Engine) Unload(ctx context.Context, model string, dependents bool) error {
	return e.models.Unload(ctx, model, dependents)
}

// Push implements api.Server.
func (e *Engine) Push(ctx context.Context, model string, version int64, archive io.Reader) (int64, error) {
	return e.models.Push(ctx, model, version, archive)
}

// Rollback implements api.Server.
func (e *Engine) Rollback(ctx context.Context, model string, version int64) (int64, error) {
	return e.models.Rollback(ctx, model, version)
}
