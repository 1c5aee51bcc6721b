package openvino

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"

	"neso/internal/backend"
	"neso/internal/backend/kit"
	"neso/internal/backend/onnx/probe"
	"neso/internal/infer"
	"neso/internal/native/pagecache"
	"neso/internal/pb"
	"neso/internal/snapshot"
	"neso/internal/tensor"
)

// The files of a snapshot. Change layoutVersion with anything that they hold.
const (
	layoutVersion = "1"
	compiledFile  = "compiled.blob"
	indexFile     = "index.json"
)

// An index is what a compiled model does not say of itself.
type index struct {
	Ports    ports
	Stateful bool
	// Of a snapshot only: the library that exported it, and the size of compiledFile.
	Build string
	Size  int64
}

var _ backend.Snapshotter = (*Backend)(nil)

// Recipe implements backend.Snapshotter. Threads and streams are no part of it, as
// an imported model takes them from its core.
func (b *Backend) Recipe(ctx context.Context, spec backend.Spec) (snapshot.Recipe, error) {
	settings, err := readSettings(kit.Quietly(spec), b.defaults)
	if err != nil {
		return snapshot.Recipe{}, err
	}
	if settings.extension != "" {
		return snapshot.Recipe{}, infer.Errorf(infer.Unsupported, "it uses a library of custom operations, which may change unseen")
	}
	source, err := findSource(spec)
	if err != nil {
		return snapshot.Recipe{}, err
	}
	path, err := b.opts.Library(ctx)
	if err != nil {
		return snapshot.Recipe{}, err
	}
	// To ask the library for its version would load it into the server, and this file is small.
	library, err := os.ReadFile(path)
	if err != nil {
		return snapshot.Recipe{}, err
	}
	cfg := spec.Config
	// The samples count because a model that could not be checked gets another try with new ones.
	tensors, err := kit.Digest(&pb.ModelConfig{
		MaxBatchSize: cfg.GetMaxBatchSize(), Input: cfg.GetInput(), Output: cfg.GetOutput(), ModelWarmup: cfg.GetModelWarmup(),
	})
	return snapshot.Recipe{Files: source.files, Facts: map[string]string{
		"backend":   Name,
		"layout":    layoutVersion,
		"runtime":   fmt.Sprintf("%x", sha256.Sum256(library)),
		"precision": settings.precision(),
		"tensors":   tensors,
		"fitting":   fmt.Sprintf("reshape=%t fixed=%t", settings.reshape, settings.fixBatch),
	}}, err
}

// BuildSnapshot implements backend.Snapshotter.
func (b *Backend) BuildSnapshot(ctx context.Context, spec backend.Spec, dir string) error {
	spec = kit.Quietly(spec)
	checks, err := b.export(ctx, spec, dir)
	if err == nil {
		if err = b.check(ctx, spec, dir, checks); err != nil {
			err = infer.Errorf(infer.Unsupported, "the exported model does not answer as the model does: %w", err)
		}
	}
	// An interrupted step may look like one that can never work.
	return cmp.Or(ctx.Err(), err)
}

// export compiles the model, records some of its answers, and writes the files.
func (b *Backend) export(ctx context.Context, spec backend.Spec, dir string) ([]probe.Check, error) {
	source, err := findSource(spec)
	if err != nil {
		return nil, err
	}
	m, err := b.open(ctx, spec, func(m *model) error { return m.compile(source, spec) })
	if err != nil {
		return nil, err
	}
	defer m.Close()
	run, err := m.prober(ctx)
	if err != nil {
		return nil, err
	}
	checks, err := probe.Record(m.description.Inputs, spec, run)
	if err != nil {
		return nil, infer.Errorf(infer.Unsupported, "a snapshot cannot be checked, as %w; add a model_warmup sample that the model accepts", err)
	}

	path := filepath.Join(dir, compiledFile)
	if err := m.compiled.Export(path); err != nil {
		return nil, infer.Errorf(infer.Unsupported, "OpenVINO %s cannot export it: %w", m.lib.Version(), err)
	}
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	m.Build, m.Size = m.lib.Build, info.Size()
	// If the export has filled the disk, this is the write that says so.
	return checks, kit.WriteIndex(filepath.Join(dir, indexFile), m.index)
}

func (b *Backend) check(ctx context.Context, spec backend.Spec, dir string, checks []probe.Check) error {
	m, err := b.open(ctx, spec, func(m *model) error { return m.restore(ctx, dir) })
	if err != nil {
		return err
	}
	defer m.Close()
	run, err := m.prober(ctx)
	for i := 0; i < len(checks) && err == nil; i++ {
		err = checks[i].Repeat(run)
	}
	return err
}

// prober returns a way to compute all outputs, which lasts as long as the model.
func (m *model) prober(ctx context.Context) (probe.Run, error) {
	request, err := m.newRequest()
	if err != nil {
		return nil, err
	}
	m.onClose(request.Close)
	var outputs []string
	for _, output := range m.description.Outputs {
		outputs = append(outputs, output.Name)
	}
	return func(inputs []tensor.Tensor) ([]tensor.Tensor, error) {
		return m.Ports.runPadded(ctx, request, inputs, outputs)
	}, nil
}

// OpenSnapshot implements backend.Snapshotter.
func (b *Backend) OpenSnapshot(ctx context.Context, spec backend.Spec, dir string) (backend.Model, error) {
	m, err := b.open(ctx, spec, func(m *model) error { return m.restore(ctx, dir) })
	if err != nil {
		return nil, err
	}
	return m, nil
}

// restore imports the compiled model from a mapping, in which its weights stay.
func (m *model) restore(ctx context.Context, dir string) error {
	if err := kit.ReadIndex(filepath.Join(dir, indexFile), &m.index); err != nil {
		return err
	}
	if m.Build != m.lib.Build {
		return fmt.Errorf("%s is from OpenVINO %s, and this is %s", dir, m.Build, m.lib.Build)
	}
	path := filepath.Join(dir, compiledFile)
	exported, unmap, err := mapFile(path, m.Size)
	if err != nil {
		return err
	}
	m.onClose(unmap)
	if err := pagecache.Load(ctx, path, m.Size); err != nil {
		return err
	}
	if m.compiled, err = m.core.Import(exported); err != nil {
		return fmt.Errorf("OpenVINO %s cannot import %s: %w", m.lib.Version(), path, err)
	}
	m.onClose(m.compiled.Close)
	m.memory = backend.Memory{Mapped: m.Size, Private: m.Size + runtimeOverhead}
	return nil
}
