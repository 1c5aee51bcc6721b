// Package forest serves tree ensembles by the names of Triton's FIL backend. A model's file
// is converted once, in a child process, and the server predicts from a mapping of the result.
package forest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"

	"neso/internal/backend"
	"neso/internal/backend/forest/convert"
	"neso/internal/backend/forest/flat"
	"neso/internal/backend/isolated"
	"neso/internal/backend/kit"
	"neso/internal/snapshot"
)

// Name is how configs and flags know the backend.
const Name = "fil"

// SnapshotFile is all that a snapshot holds.
const SnapshotFile = "forest.flat"

// importer is the command of the child that converts a file.
const importer = "forest-importer"

// Definition wires the backend in.
var Definition = kit.Definition{
	Name:     Name,
	Runtime:  &release,
	New:      func(opts kit.Options) isolated.Assessor { return New(opts) },
	Commands: map[string]func() error{importer: convert.Work},
}

// Backend implements backend.Converter and isolated.Assessor.
type Backend struct{ opts kit.Options }

var _ backend.Converter = (*Backend)(nil)

// New returns the backend, without touching the runtime.
func New(opts kit.Options) *Backend {
	opts.CheckSettings(func(string) string { return "the fil backend has none" })
	return &Backend{opts}
}

// Assess implements isolated.Assessor. No forest is a hazard.
func (b *Backend) Assess(ctx context.Context, spec backend.Spec, snapshotDir string) (isolated.Assessment, error) {
	var err error
	if snapshotDir == "" {
		_, err = b.job(ctx, spec)
	}
	return isolated.Assessment{Threads: b.opts.AllThreads(), SharesThreads: true}, err
}

// job checks what it can before the runtime, which may have to be installed.
func (b *Backend) job(ctx context.Context, spec backend.Spec) (job convert.Job, err error) {
	s, path, err := findSource(spec)
	if err != nil {
		return job, err
	}
	job = convert.Job{File: path, SkipUnknown: s.skipUnknown}
	job.Library, err = b.opts.Library(ctx)
	return job, err
}

// Open implements backend.Backend.
func (b *Backend) Open(context.Context, backend.Spec) (backend.Model, error) {
	return nil, backend.ErrNeedsSnapshot
}

// Size implements backend.Backend. No format is much denser than a snapshot.
func (b *Backend) Size(spec backend.Spec) (int64, error) {
	_, path, err := findSource(spec)
	if err != nil {
		return 0, err
	}
	info, err := os.Stat(path)
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

// Recipe implements backend.Snapshotter. It does not name the runtime, so that a
// snapshot opens without one.
func (b *Backend) Recipe(_ context.Context, spec backend.Spec) (snapshot.Recipe, error) {
	s, path, err := findSource(spec)
	if err != nil {
		return snapshot.Recipe{}, err
	}
	return snapshot.Recipe{
		Files: map[string]string{"model": path},
		Facts: map[string]string{
			"backend": Name, "layout": strconv.Itoa(flat.Version), "converter": strconv.Itoa(convert.Version),
			skipUnknownKey: strconv.FormatBool(s.skipUnknown),
		},
		Prepare: func(ctx context.Context) error {
			_, err := b.opts.Library(ctx)
			return err
		},
	}, nil
}

// BuildSnapshot implements backend.Snapshotter.
func (b *Backend) BuildSnapshot(ctx context.Context, spec backend.Spec, dir string) error {
	file, err := os.OpenFile(filepath.Join(dir, SnapshotFile), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(b.convert(ctx, spec, file), file.Close())
}

func (b *Backend) convert(ctx context.Context, spec backend.Spec, w io.Writer) error {
	job, err := b.job(ctx, spec)
	if err != nil {
		return err
	}
	return convert.Run(ctx, []string{"neso", importer}, job, w)
}

// OpenSnapshot implements backend.Snapshotter.
func (b *Backend) OpenSnapshot(_ context.Context, spec backend.Spec, dir string) (backend.Model, error) {
	file, err := os.Open(filepath.Join(dir, SnapshotFile))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	m, err := b.openModel(spec, file)
	if err != nil {
		return nil, err
	}
	m.memory.Mapped = int64(len(m.mapping))
	return m, nil
}

// OpenConverted implements backend.Converter.
func (b *Backend) OpenConverted(ctx context.Context, spec backend.Spec) (backend.Model, error) {
	file, err := memoryFile()
	if err != nil {
		return nil, fmt.Errorf("there is no place to convert it in: %w; use snapshots", err)
	}
	defer file.Close()
	if err := b.convert(ctx, spec, file); err != nil {
		return nil, err
	}
	m, err := b.openModel(spec, file)
	if err != nil {
		return nil, err
	}
	m.memory.Private = int64(len(m.mapping))
	return m, nil
}
