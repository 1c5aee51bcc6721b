// Package onnx serves ONNX models with ONNX Runtime, in the process that opens them.
package onnx

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"neso/internal/backend"
	"neso/internal/backend/onnx/modelfile"
	"neso/internal/config"
	"neso/internal/cpu"
	"neso/internal/native/libc"
	"neso/internal/native/ort"
)

// Options configure the backend.
type Options struct {
	// Library returns the path of ONNX Runtime, installing it if need be.
	Library func(context.Context) (string, error)
	GPU     backend.GPURuntime
	Budget  *cpu.Budget
	// ServerThreads is the whole budget, if Budget is only a worker's part of it.
	ServerThreads int
	// Settings are the --backend-config keys: defaults for the models' parameters.
	Settings map[string]string
	Log      *slog.Logger
}

// Backend implements backend.Snapshotter and isolated.Assessor.
type Backend struct {
	opts     Options
	defaults map[string]string

	mu       sync.Mutex // held while the runtime is installed and opened
	env      *ort.Env
	failure  error
	failedAt time.Time
}

// New returns the backend, without touching the runtime.
func New(opts Options) *Backend {
	return &Backend{opts: opts, defaults: defaultParameters(opts.Settings, opts.Log)}
}

// Open implements backend.Backend.
func (b *Backend) Open(ctx context.Context, spec backend.Spec) (backend.Model, error) {
	if cards := b.opts.GPU.Cards(spec.Config); len(cards) > 0 {
		return b.openOnCards(ctx, spec, cards[0], "")
	}
	settings, err := readSettings(spec, b.defaults)
	if err != nil {
		return nil, err
	}
	file, err := findModelFile(spec)
	if err != nil {
		return nil, err
	}
	env, err := b.runtime(ctx)
	if err != nil {
		return nil, err
	}
	size, err := file.size()
	if err != nil {
		return nil, err
	}

	m := b.newModel(env, settings, spec, modelfile.NeedElements(file.outline))
	session, err := file.open(ctx, env, settings.session)
	if err != nil {
		m.releaseThreads()
		return nil, err
	}
	m.current = newStage(session, backend.Memory{Private: max(size, sessionOverhead(file.operators)+session.Arena().Used)})
	ports, err := portsOf(session)
	if err == nil {
		err = ports.describe(&m.description, spec.Log)
	}
	if err != nil {
		_ = m.Close()
		return nil, fmt.Errorf("%s: %w", file.path, err)
	}
	return m, nil
}

const whyNoGPU = "ONNX models use a card only if there is one, and 'neso runtime install onnxruntime-gpu' or a group of KIND_GPU has installed that runtime"

// newModel returns a model that has its threads, but no session or tensors yet.
func (b *Backend) newModel(env *ort.Env, settings *settings, spec backend.Spec, needElements map[string]string) *model {
	return &model{
		env:            env,
		description:    config.Description{DefaultInstances: min(defaultInstances, max(b.opts.ServerThreads, b.opts.Budget.Threads())), ComputeBound: true, WhyNoGPU: whyNoGPU},
		runConfig:      settings.runConfig,
		needElements:   needElements,
		releaseThreads: settings.takeThreads(b.opts.Budget, spec),
	}
}

// Size implements backend.Backend.
func (b *Backend) Size(spec backend.Spec) (int64, error) {
	file, err := findModelFile(spec)
	if err != nil {
		return 0, err
	}
	size, err := file.size()
	return size + min(size, firstArena), err
}

// retryRuntimeAfter spares a repository of many models as many failed installs,
// yet lets a later load find a runtime that has been installed since.
const retryRuntimeAfter = 5 * time.Second

// runtime opens ONNX Runtime on first need.
func (b *Backend) runtime(ctx context.Context) (*ort.Env, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.env == nil && (b.failure == nil || time.Since(b.failedAt) > retryRuntimeAfter) {
		env, err := b.openRuntime(ctx)
		if err != nil && ctx.Err() != nil {
			return nil, err // the caller's doing, and not to be remembered
		}
		b.env, b.failure, b.failedAt = env, err, time.Now()
	}
	return b.env, b.failure
}

func (b *Backend) openRuntime(ctx context.Context) (*ort.Env, error) {
	library, err := b.opts.Library(ctx)
	if err != nil {
		return nil, err
	}
	libc.TuneHeap()
	env, err := ort.Open(library, b.opts.Budget.Threads(), b.opts.Log)
	if err != nil {
		return nil, fmt.Errorf("%w; name another with --runtime-library, or leave that out and run 'neso runtime install onnxruntime'", err)
	}
	return env, nil
}
