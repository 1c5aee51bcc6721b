// Package python serves model.py files, each instance in a supervised worker.
package python

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"neso/internal/backend"
	"neso/internal/backend/python/artifacts"
	"neso/internal/backend/python/environment"
	"neso/internal/backend/python/parking"
	"neso/internal/config"
	"neso/internal/observe"
	"neso/internal/runtimes"
	"neso/internal/snapshot"
)

// Name is how configs and flags know the backend.
const Name = "python"

// Options configure the backend.
type Options struct {
	Runtimes *runtimes.Finder
	// BackendDir has a folder for each Python-based backend.
	BackendDir string
	// AutoComplete lets models amend their configurations.
	AutoComplete bool
	// Threads is the server's budget, which a model's instances divide.
	Threads int
	// Snapshots keeps what models give neso.snapshot. It is nil if snapshots are off.
	Snapshots *snapshot.Store
	Metrics   *observe.Custom
	// Settings are the --backend-config keys.
	Settings map[string]string
	Log      *slog.Logger
}

// Backend implements backend.Backend.
type Backend struct {
	opts        Options
	lot         *parking.Lot
	library     library
	completions sync.Map // the last completion of each versionID
}

// New returns the backend, without touching Python.
func New(opts Options) *Backend {
	for _, key := range slices.Sorted(maps.Keys(opts.Settings)) {
		opts.Log.Warn("a --backend-config key has no effect: "+whyIdle(key), "key", key)
	}
	return &Backend{opts: opts, lot: parking.New(opts.Log)}
}

func whyIdle(key string) string {
	switch {
	case strings.HasPrefix(key, "shm-"):
		return "a worker's shared memory has no name, and is sized to each tensor"
	case key == "stub-timeout-seconds":
		return "a worker has as long as it needs to start, and 30 s to finalize; the parameter neso.hang_timeout bounds an execution"
	case key == "thread-pool-size":
		return "a model's calls to other models need no pool of threads"
	default:
		return "the python backend does not know it"
	}
}

// Close ends the parked processes, after every model has been closed.
func (b *Backend) Close() {
	b.lot.Close()
	b.library.close()
}

// Open implements backend.Backend. The model's code first runs here only if it may
// complete its configuration, and otherwise in NewInstance.
func (b *Backend) Open(ctx context.Context, spec backend.Spec) (backend.Model, error) {
	var err error
	// A model may change its working directory.
	if spec.Dir, err = filepath.Abs(spec.Dir); err != nil {
		return nil, err
	}
	if spec.VersionDir, err = filepath.Abs(spec.VersionDir); err != nil {
		return nil, err
	}
	m := &model{
		backend: b, spec: spec, description: config.Description{MayWriteFiles: true},
		spares: map[backend.InstanceSpec]*instance{},
	}
	if m.files, err = b.findFiles(spec); err != nil {
		return nil, err
	}
	if m.env, err = environment.For(ctx, b.opts.Runtimes, spec); err != nil {
		return nil, err
	}
	if m.libraryDir, err = b.library.extract(ctx, b.opts.Runtimes); err != nil {
		return nil, fmt.Errorf("cannot write out the worker's Python package: %w", err)
	}
	spec.Log.Debug("chose an environment", "python", m.env.Python)
	warnOfIdleFields(spec)

	m.metrics = b.opts.Metrics.NewScope(spec.Name)
	m.methods = m.calls()
	snapshots, release := artifacts.Methods(b.opts.Snapshots, spec, m.env.ID)
	maps.Copy(m.methods, snapshots)
	m.releaseSnapshots = release
	if m.description.Amended, err = m.complete(ctx); err != nil {
		_ = m.Close()
		return nil, err
	}
	return m, nil
}

// warnOfIdleFields passes over the parameters, which are the model's own to read.
func warnOfIdleFields(spec backend.Spec) {
	warn := func(field string, isSet bool) {
		if isSet {
			spec.Log.Warn("a setting has no effect on a Python model, unless its code reads it", "setting", field)
		}
	}
	warn("optimization.graph", spec.Config.GetOptimization().GetGraph() != nil)
	warn("optimization.execution_accelerators", spec.Config.GetOptimization().GetExecutionAccelerators() != nil)
	warn("model_operations", spec.Config.GetModelOperations() != nil)
}
