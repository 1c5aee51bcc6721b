// Package library serves models with backends that were built for Triton: files named
// libtriton_NAME.so. Each version has a worker, which holds the library and all the
// version's instances. The server itself loads none of it.
package library

import (
	"context"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"

	"neso/internal/backend"
	"neso/internal/backend/hostcalls"
	"neso/internal/backend/isolated"
	"neso/internal/backend/locate"
	"neso/internal/cpu"
	"neso/internal/observe"
	"neso/internal/worker"
)

// Options configure the backend.
type Options struct {
	// Find returns the library for a model, and sees to the host library.
	Find func(ctx context.Context, spec backend.Spec) (locate.Library, error)
	// Command is the arguments, from the name on, that make this program call Work.
	Command []string
	Budget  *cpu.Budget
	Metrics *observe.Custom
	// AutoComplete tells libraries that they may complete their models' configurations.
	AutoComplete bool
}

// New returns the backend.
func New(opts Options) backend.Backend { return &supervisor{opts} }

// A supervisor is the server's side.
type supervisor struct{ opts Options }

// A setup is what a worker is told, besides its model.
type setup struct {
	Library      locate.Library
	AutoComplete bool
	Regions      regions
}

func (s *supervisor) Open(ctx context.Context, spec backend.Spec) (backend.Model, error) {
	var err error
	// A library may change its working directory.
	if spec.Dir, err = filepath.Abs(spec.Dir); err != nil {
		return nil, err
	}
	if spec.VersionDir, err = filepath.Abs(spec.VersionDir); err != nil {
		return nil, err
	}
	library, err := s.opts.Find(ctx, spec)
	if err != nil {
		return nil, err
	}
	m := &supervised{metrics: s.opts.Metrics.NewScope(spec.Name), regions: nameRegions(&library)}
	methods := hostcalls.Metrics(m.metrics, spec.Log)
	maps.Copy(methods, hostcalls.Control(spec.Host))
	maps.Copy(methods, m.reportMethods(spec.ReportResponses))
	if spec.Catalog != nil {
		methods[lookUpMethod] = worker.Handle(catalog{spec.Catalog}.lookUp)
	}
	opts := isolated.Options{Command: s.opts.Command, Setup: setup{library, s.opts.AutoComplete, m.regions}, Budget: s.opts.Budget, Methods: methods, Library: library.Path}
	if m.Model, err = isolated.Start(ctx, opts, spec, isolated.Assessment{KeepsSequences: true}); err != nil {
		m.release()
		if !strings.Contains(err.Error(), library.Path) {
			err = fmt.Errorf("%s: %w", library.Path, err)
		}
		return nil, err
	}
	spec.Log.Debug("loaded a library", "path", library.Path)
	return m, nil
}

// workerOverhead is about what a worker holds before its library does anything.
const workerOverhead = 16 << 20

// Size takes a library to read all of the version's files.
func (s *supervisor) Size(spec backend.Spec) (int64, error) {
	size := int64(workerOverhead)
	err := fs.WalkDir(os.DirFS(spec.VersionDir), ".", func(path string, _ fs.DirEntry, _ error) error {
		if info, err := os.Stat(filepath.Join(spec.VersionDir, path)); err == nil && info.Mode().IsRegular() {
			size += info.Size()
		}
		return nil
	})
	return size, err
}

// A supervised is a model in its worker, with what the server keeps for it.
type supervised struct {
	backend.Model
	metrics *observe.Scope
	regions regions
	memory  atomic.Pointer[[]observe.MemoryUse]
}

func (m *supervised) Close() error {
	defer m.release()
	return m.Model.Close()
}

func (m *supervised) release() {
	m.metrics.Close()
	m.regions.remove()
}

// Work is the worker's main function.
func Work() error {
	return isolated.Work(func(s setup, _ isolated.Threads, _ *slog.Logger) backend.Backend { return &loader{setup: s} })
}
