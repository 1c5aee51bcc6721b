// Package llamacpp serves language models with llama.cpp, by the tensors of Triton's
// vLLM backend. Models are opened only in workers: what the server itself calls (Assess,
// Size and Recipe) neither loads the library nor maps a file.
package llamacpp

import (
	"context"
	"log/slog"
	"strings"

	"neso/internal/backend"
	"neso/internal/backend/isolated"
	"neso/internal/backend/kit"
	"neso/internal/backend/llamacpp/pin"
	"neso/internal/native/llama"
	"neso/internal/pb"
)

// Name is how configs and flags know the backend.
const Name = "llamacpp"

// Definition wires the backend in.
var Definition = kit.Definition{
	Name:       Name,
	Runtime:    &pin.CPU,
	GPURuntime: &pin.GPU,
	New:        func(opts kit.Options) isolated.Assessor { return New(opts) },
	WorkerEnv:  llama.Environment,
}

// Backend implements backend.Converter and isolated.Assessor.
type Backend struct{ opts kit.Options }

var _ backend.Converter = (*Backend)(nil)

// New returns the backend, without touching the runtime.
func New(opts kit.Options) *Backend {
	opts.CheckSettings(whyIdle)
	return &Backend{opts}
}

// Assess implements isolated.Assessor.
func (b *Backend) Assess(ctx context.Context, spec backend.Spec, snapshotDir string) (isolated.Assessment, error) {
	settings, err := b.readSettings(spec)
	if err != nil {
		return isolated.Assessment{}, err
	}
	assessment := isolated.Assessment{
		Hazard: "llama.cpp ends its process on many errors", Always: true,
		Threads: settings.generator.Threads, SharesThreads: true,
	}
	if snapshotDir == "" {
		// Before the runtime, which may take minutes to install.
		if _, err := findSource(spec); err != nil {
			return assessment, err
		}
	}
	_, err = b.libraryFor(ctx, spec.Config)
	return assessment, err
}

// Open implements backend.Backend.
func (b *Backend) Open(ctx context.Context, spec backend.Spec) (backend.Model, error) {
	src, err := findSource(spec)
	switch {
	case err != nil:
		return nil, err
	case src.isCheckpoint():
		return nil, backend.ErrNeedsSnapshot
	}
	return b.openModel(ctx, spec, src.files, inPlace)
}

// workingMemory is about what a worker holds beside the weights, before its cache grows.
const workingMemory = 24 << 20

// Size implements backend.Backend.
func (b *Backend) Size(spec backend.Spec) (int64, error) {
	settings, err := b.readSettings(spec)
	if err != nil {
		return 0, err
	}
	src, err := findSource(spec)
	if err != nil {
		return 0, err
	}
	size := src.size
	// A kind such as Q4_K_M names its bits. Scales and the layers that keep more add about one.
	if _, bits, ok := strings.Cut(settings.quantization, "Q"); ok && src.isCheckpoint() {
		size = size / 16 * int64(bits[0]-'0'+1)
	}
	return size + size/32 + workingMemory, nil
}

func (b *Backend) openLibrary(ctx context.Context, cfg *pb.ModelConfig) (path string, library *llama.Library, err error) {
	find := func(ctx context.Context) (_ string, err error) {
		path, err = b.libraryFor(ctx, cfg)
		return path, err
	}
	library, err = kit.Open(ctx, &pin.CPU, find, llama.Open)
	return path, library, err
}

func warnOfSlowBuild(path string, library *llama.Library, log *slog.Logger) {
	if missing := library.Missing(); len(missing) > 0 {
		log.Warn("this build of llama.cpp lacks instruction sets that the CPU has, and may be several times slower; use the one that 'neso runtime install llamacpp' builds",
			"missing", strings.Join(missing, " "), "library", path)
	}
}
