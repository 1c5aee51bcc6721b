// Package onnx serves ONNX models with ONNX Runtime, in the process that opens them.
package onnx

import (
	"context"
	"fmt"

	"neso/internal/backend"
	"neso/internal/backend/isolated"
	"neso/internal/backend/kit"
	"neso/internal/backend/onnx/modelfile"
	"neso/internal/config"
	"neso/internal/native/libc"
	"neso/internal/native/ort"
)

// Name is how configs and flags know the backend.
const Name = "onnxruntime"

// Definition wires the backend in.
var Definition = kit.Definition{
	Name:       Name,
	Runtime:    &cpuRelease,
	GPURuntime: &gpuRelease,
	New:        func(opts kit.Options) isolated.Assessor { return New(opts) },
}

// Backend implements backend.Snapshotter and isolated.Assessor.
type Backend struct {
	opts     kit.Options
	defaults map[string]string
	env      kit.Lazy[ort.Env]
}

// New returns the backend, without touching the runtime.
func New(opts kit.Options) *Backend {
	return &Backend{opts: opts, defaults: opts.CheckSettings(whyIdle)}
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
		description:    config.Description{DefaultInstances: min(defaultInstances, b.opts.AllThreads()), ComputeBound: true, WhyNoGPU: whyNoGPU},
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

// runtime opens ONNX Runtime on first need.
func (b *Backend) runtime(ctx context.Context) (*ort.Env, error) {
	return b.env.Get(ctx, b.openRuntime)
}

func (b *Backend) openRuntime(ctx context.Context) (*ort.Env, error) {
	return kit.Open(ctx, &cpuRelease, b.opts.Library, func(path string) (*ort.Env, error) {
		libc.TuneHeap()
		return ort.Open(path, b.opts.Budget.Threads(), b.opts.Log)
	})
}
