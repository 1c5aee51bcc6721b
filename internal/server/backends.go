package server

import (
	"context"
	"log/slog"

	"neso/internal/backend"
	"neso/internal/backend/snapshotted"
	"neso/internal/cpu"
	"neso/internal/observe"
	"neso/internal/runtimes"
	"neso/internal/snapshot"
)

// BackendOptions say how models are opened.
type BackendOptions struct {
	Runtimes runtimes.Finder
	// Settings are the --backend-config keys, by backend.
	Settings map[string]map[string]string
	// BackendDir has a folder for each backend that is a library or Python-based.
	BackendDir string
	Libraries  LibraryOptions
	Snapshots  SnapshotOptions
}

// SnapshotOptions say whether and where models' snapshots are kept.
type SnapshotOptions struct {
	Enabled bool
	Store   snapshot.Options
	// VerifyBefore checks every checksum before a snapshot is used.
	VerifyBefore bool
	// Worker is the arguments, from the name on, that make this program call RunSnapshotWorker.
	Worker []string
}

// SnapshottedBackends returns the backends, with snapshots for those that can have
// them. The caller closes the cache.
func (o *BackendOptions) SnapshottedBackends(threads *cpu.Budget, log *slog.Logger) (map[string]backend.Backend, *snapshotted.Cache, error) {
	setup := workerSetup{*o, threads.Threads()}
	// The parent has found the runtime by the time that it asks for a build.
	setup.Runtimes.Offline, setup.Runtimes.Progress = true, nil
	cache, err := snapshotted.New(snapshotted.Options{
		Store: o.Snapshots.Store, VerifyBefore: o.Snapshots.VerifyBefore, Command: o.Snapshots.Worker, Setup: setup, Log: log,
	})
	if err != nil {
		return nil, nil, err
	}
	backends := o.newBackends(threads, log)
	for name, b := range backends {
		if b, ok := b.(backend.Snapshotter); ok {
			backends[name] = cache.Wrap(name, b)
		}
	}
	return backends, cache, nil
}

// workerSetup gives a child the same backends as its parent.
type workerSetup struct {
	BackendOptions
	Threads int
}

// RunSnapshotWorker builds and checks snapshots for the process that started this one.
func RunSnapshotWorker(ctx context.Context) error {
	return snapshotted.Work(ctx, func(setup workerSetup) map[string]backend.Backend {
		return setup.newBackends(cpu.NewBudget(setup.Threads), slog.New(slog.DiscardHandler))
	})
}

// openBackends gives the engine's options their backends. stop follows the engine's Close.
func (s *server) openBackends(threads *cpu.Budget) (stop func()) {
	store, stopNative := s.openNativeBackends(threads)
	custom := new(observe.Custom)
	s.metrics.Register(custom)
	stopPython := s.AddPython(&s.Engine.Models, threads.Threads(), store, custom)
	s.AddLibraries(custom)
	return func() {
		stopPython()
		stopNative()
	}
}

// openNativeBackends returns no store if snapshots are off.
func (s *server) openNativeBackends(threads *cpu.Budget) (store *snapshot.Store, stop func()) {
	if s.Snapshots.Enabled {
		backends, cache, err := s.SnapshottedBackends(threads, s.Log)
		if err == nil {
			s.Engine.Models.Backends = backends
			s.metrics.Register(cache)
			s.snapshotLoads = cache.Loads
			return cache.Store(), cache.Close
		}
		s.Log.Warn("cannot use snapshots; models load from their own files", "error", err)
	}
	s.Engine.Models.Backends = s.newBackends(threads, s.Log)
	for name, b := range s.Engine.Models.Backends {
		s.Engine.Models.Backends[name] = snapshotted.WithoutStore(b)
	}
	return nil, func() {}
}
