// Package openvino serves IR and ONNX models with OpenVINO on the CPU. A model is
// compiled once, and each of its instances is an inference request on that.
package openvino

import (
	"context"

	"neso/internal/backend"
	"neso/internal/backend/isolated"
	"neso/internal/backend/kit"
	ov "neso/internal/native/openvino"
)

// Name is the backend's, in configurations and flags.
const Name = "openvino"

// Definition wires the backend in.
var Definition = kit.Definition{
	Name:           Name,
	Runtime:        &release,
	New:            func(opts kit.Options) isolated.Assessor { return New(opts) },
	CodeParameters: []string{extensionParameter},
}

// Backend implements backend.Snapshotter and isolated.Assessor. Only the calls
// that open or build a model load the runtime, so a server with workers never does.
type Backend struct {
	opts     kit.Options
	defaults map[string]string
	lib      kit.Lazy[ov.Library]
}

// New returns the backend, without touching the runtime.
func New(opts kit.Options) *Backend {
	return &Backend{opts: opts, defaults: opts.CheckSettings(whyIdle)}
}

// Assess implements isolated.Assessor.
func (b *Backend) Assess(ctx context.Context, spec backend.Spec, snapshotDir string) (isolated.Assessment, error) {
	settings, err := readSettings(kit.Quietly(spec), b.defaults)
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
	return b.lib.Get(ctx, func(ctx context.Context) (*ov.Library, error) {
		return kit.Open(ctx, &release, b.opts.Library, ov.Open)
	})
}
