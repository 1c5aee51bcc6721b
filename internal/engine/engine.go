// Package engine is the one way into the models. It picks a request's version,
// checks the request, hands it to the scheduler and counts the outcome.
package engine

import (
	"context"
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
	opts    Options
	models  *lifecycle.Manager
	serving atomic.Bool // between the end of Start and BeginDrain
}

// New returns an engine with nothing loaded.
func New(opts Options) *Engine {
	return &Engine{opts: opts, models: lifecycle.New(opts.Models, warmer{})}
}

// Start loads the models. One that fails shows in Statuses; an error means that
// a repository cannot be read, or that ctx ended.
func (e *Engine) Start(ctx context.Context) error {
	if err := e.models.Start(ctx); err != nil {
		return err
	}
	e.serving.Store(true)
	return nil
}

// Statuses lists the versions that the engine has tried to load.
func (e *Engine) Statuses() []lifecycle.Status { return e.models.Statuses() }

// BeginDrain drops readiness and ends batching delays. Requests are still served.
func (e *Engine) BeginDrain() {
	e.serving.Store(false)
	e.models.Flush()
}

// Close refuses new requests, waits for accepted ones until ctx ends, and unloads.
func (e *Engine) Close(ctx context.Context) error {
	e.serving.Store(false)
	return e.models.Close(ctx)
}

var errNoModelControl = infer.Errorf(infer.Unavailable,
	"explicit model load / unload is not allowed when --model-control-mode is none; restart the server to change its models")

// Load implements infer.Controller.
func (e *Engine) Load(context.Context, string, infer.Override) error { return errNoModelControl }

// Unload implements infer.Controller.
func (e *Engine) Unload(context.Context, string, bool) error { return errNoModelControl }
