// Package openvino serves IR and ONNX models with OpenVINO on the CPU. A model is
// compiled once, and each of its instances is an inference request on that.
package openvino

import (
	"context"
	"fmt"
	"log/slog"
	"sync"

	"neso/internal/backend"
	"neso/internal/backend/isolated"
	"neso/internal/cpu"
	ov "neso/internal/native/openvino"
)

// Name is the backend's, in configurations and flags.
const Name = "openvino"

// Options configure the backend.
type Options struct {
	// Library returns the path of libopenvino_c, installing it if need be.
	Library func(context.Context) (string, error)
	Budget  *cpu.Budget
	// ServerThreads is the whole budget, if Budget is only a worker's part of it.
	ServerThreads int
	// Settings are the --backend-config keys: defaults for the models' parameters.
	Settings map[string]string
	Log      *slog.Logger
}

// Backend implements backend.Snapshotter and isolated.Assessor. Only the calls
// that open or build a model load the runtime, so a server with workers never does.
type Backend struct {
	opts     Options
	defaults map[string]string

	mu  sync.Mutex // held while the runtime is installed and opened
	lib *ov.Library
}

// New returns the backend, without touching the runtime.
func New(opts Options) *Backend {
	return &Backend{opts: opts, defaults: defaultParameters(opts.Settings, opts.Log)}
}

// Assess implements isolated.Assessor.
func (b *Backend) Assess(ctx context.Context, spec backend.Spec, snapshotDir string) (isolated.Assessment, error) {
	settings, err := b.quietSettings(spec)
	if err == nil && snapshotDir == "" {
		_, err = findSource(spec) // before a download and a process are spent on it
	}
	if err != nil {
		return isolated.Assessment{}, err
	}
	_, err = b.opts.Library(ctx)
	return isolated.Assessment{
		Hazard:  "OpenVINO trusts values in a model's file and in its inputs",
		Isolate: settings.isolate, ComputesInC: true,
		Threads: settings.wantedThreads(b.opts.Budget), SharesThreads: settings.sharesThreads(),
	}, err
}

// quietSettings leaves the warnings to the opening of the model.
func (b *Backend) quietSettings(spec backend.Spec) (*settings, error) {
	spec.Log = slog.New(slog.DiscardHandler)
	return readSettings(spec, b.defaults)
}

// Open implements backend.Backend.
func (b *Backend) Open(ctx context.Context, spec backend.Spec) (backend.Model, error) {
	source, err := findSource(spec)
	if err != nil {
		return nil, err
	}
	m, err := b.open(ctx, spec, func(m *model) error { return m.compile(source, spec) })
	if err != nil {
		return nil, err
	}
	return m, nil
}

// Size implements backend.Backend.
func (b *Backend) Size(spec backend.Spec) (int64, error) {
	source, err := findSource(spec)
	if err != nil {
		return 0, err
	}
	// The plugin keeps the weights both as they were read and as its kernels want them.
	return 2*source.size + runtimeOverhead, nil
}

// runtime opens OpenVINO on first need.
func (b *Backend) runtime(ctx context.Context) (*ov.Library, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.lib != nil {
		return b.lib, nil
	}
	path, err := b.opts.Library(ctx)
	if err != nil {
		return nil, err
	}
	if b.lib, err = ov.Open(path); err != nil {
		return nil, fmt.Errorf("%w; name another with --runtime-library, or leave that out and run 'neso runtime install openvino'", err)
	}
	return b.lib, nil
}
