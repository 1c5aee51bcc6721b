// Package python serves model.py files, and the built-in backends that need Python,
// each instance in a supervised worker.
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
	"neso/internal/pb"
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
	// Settings are the --backend-config keys, by backend.
	Settings map[string]map[string]string
	Log      *slog.Logger
}

// Backend implements backend.Backend.
type Backend struct {
	opts        Options
	lot         *parking.Lot
	library     library
	completions sync.Map // the last completion of each versionID
	// settingsChecked has the built-in backends whose unknown keys have been warned of.
	settingsChecked sync.Map
}

// New returns the backend, without touching Python.
func New(opts Options) *Backend {
	for _, key := range slices.Sorted(maps.Keys(opts.Settings[Name])) {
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
		backend: b, spec: spec,
		description: config.Description{
			MayWriteFiles: true, GPU: true,
			DeviceTensors: spec.Config.GetParameters()["FORCE_CPU_ONLY_INPUT_TENSORS"].GetStringValue() == "no",
		},
		spares: map[backend.InstanceSpec]*instance{},
	}
	framework := b.frameworkFor(spec)
	if framework != nil {
		m.hosting = &hosting{Framework: framework}
		m.files, err = hostedFiles(spec)
	} else {
		m.files, err = b.findFiles(spec)
	}
	if err != nil {
		return nil, err
	}
	if m.env, err = environment.For(ctx, b.opts.Runtimes, spec, framework); err != nil {
		return nil, err
	}
	if m.libraryDir, err = b.library.extract(ctx, b.opts.Runtimes); err != nil {
		return nil, fmt.Errorf("cannot write out the worker's Python package: %w", err)
	}
	spec.Log.Debug("chose an environment", "python", m.env.Python)

	m.metrics = b.opts.Metrics.NewScope(spec.Name)
	m.methods = m.calls()
	snapshots, release := artifacts.Methods(b.opts.Snapshots, spec, m.env.ID)
	maps.Copy(m.methods, snapshots)
	m.releaseSnapshots = release
	if framework != nil {
		err = m.describe(ctx)
	} else {
		warnOfIdleFields(spec)
		m.description.Amended, err = m.complete(ctx)
	}
	if err != nil {
		_ = m.Close()
		return nil, err
	}
	return m, nil
}

// warnOfIdleFields passes over the parameters, which are the model's own to read.
func warnOfIdleFields(spec backend.Spec) {
	for _, field := range backendFields(spec.Config) {
		spec.Log.Warn("a setting has no effect on a Python model, unless its code reads it", "setting", field)
	}
}

// backendFields lists the fields that are set, of those that only a backend can honour.
func backendFields(cfg *pb.ModelConfig) (set []string) {
	if cfg.GetOptimization().GetGraph() != nil {
		set = append(set, "optimization.graph")
	}
	if cfg.GetOptimization().GetExecutionAccelerators() != nil {
		set = append(set, "optimization.execution_accelerators")
	}
	if cfg.GetModelOperations() != nil {
		set = append(set, "model_operations")
	}
	return set
}
