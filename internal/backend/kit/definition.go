// Package kit is what a native backend is made from: the Definition that it exports, the
// Options that it is given, and the steps that all such backends take alike.
package kit

import (
	"context"
	"log/slog"

	"neso/internal/backend/isolated"
	"neso/internal/cpu"
	"neso/internal/runtimes"
)

// A Definition is all that the rest of Neso needs to know of a backend that is built
// into the binary. Package builtin lists them.
type Definition struct {
	// Name is how configs and flags know it.
	Name string
	// File is its models' usual name, such as model.tflite. It is empty for a backend
	// whose files package config knows, by Triton's rules.
	File string
	// Runtime is the library that it opens, if any, and GPURuntime that library's build
	// for cards, whose name adds "-gpu".
	Runtime, GPURuntime *runtimes.Release
	// New must not touch the runtime. It runs in the server, in each model's worker and
	// in the snapshot builder.
	New func(Options) isolated.Assessor
	// CodeParameters name code to load, so a client that may not upload may not set them.
	CodeParameters []string
	// WorkerEnv, if set, returns NAME=VALUE for each variable that its workers start with.
	WorkerEnv func() []string
	// Commands are its own child processes. Running this program as "neso KEY" calls one.
	Commands map[string]func() error
}

// Options are what a backend is made from.
type Options struct {
	// Library returns the path of the runtime, installing it if need be.
	Library func(context.Context) (string, error)
	GPU     GPURuntime
	// Budget has the threads of this process.
	Budget *cpu.Budget
	// ServerThreads is the whole budget, if Budget is only a worker's part of it.
	ServerThreads int
	// Settings are the backend's --backend-config keys.
	Settings map[string]string
	Log      *slog.Logger
}

// AllThreads is the server's budget, whether this is the server or a worker.
func (o *Options) AllThreads() int { return max(o.ServerThreads, o.Budget.Threads()) }

// Locate returns opts with the way to the backend's runtimes, which finder finds or installs.
func (d *Definition) Locate(finder runtimes.Finder, opts Options) Options {
	if r := d.Runtime; r != nil {
		opts.Library = func(ctx context.Context) (string, error) { return r.Find(ctx, finder) }
	}
	if r := d.GPURuntime; r != nil {
		opts.GPU.Library = func(ctx context.Context) (string, error) { return r.Find(ctx, finder) }
		opts.GPU.Installed = func() bool { return r.Installed(finder) }
	}
	return opts
}

// LacksRuntime reports whether a model would have to install one.
func (d *Definition) LacksRuntime(finder runtimes.Finder, needsGPU bool) bool {
	r := d.Runtime
	if needsGPU && d.GPURuntime != nil {
		r = d.GPURuntime
	}
	return r != nil && !r.Installed(finder)
}
