package server

import (
	"log/slog"

	"neso/internal/backend"
	"neso/internal/backend/builtin"
	"neso/internal/backend/isolated"
	"neso/internal/backend/kit"
	"neso/internal/cpu"
	"neso/internal/runtimes"
)

// HasBackend reports whether a backend of that name is built in.
func HasBackend(name string) bool {
	return builtin.Find(name) != nil || name == PythonBackend || runtimes.FindFramework(name) != nil
}

// modelWorker is the command line that calls RunModelWorker, whatever the server's own name.
var modelWorker = []string{"neso", "model-worker"}

// A backendSetup makes the same backend in the server and in its workers.
type backendSetup struct {
	Name     string
	Runtimes runtimes.Finder
	Settings map[string]string
}

func (s backendSetup) build(threads *cpu.Budget, serverThreads int, log *slog.Logger) isolated.Assessor {
	definition := builtin.Find(s.Name)
	return definition.New(definition.Locate(s.Runtimes, kit.Options{Budget: threads, ServerThreads: serverThreads, Settings: s.Settings, Log: log}))
}

// newBackends returns the native backends, which run a model in a worker where they have to.
func (o *BackendOptions) newBackends(threads *cpu.Budget, log *slog.Logger) map[string]backend.Backend {
	backends := map[string]backend.Backend{}
	for _, definition := range builtin.Backends {
		name := definition.Name
		setup := backendSetup{name, o.Runtimes, o.Settings[name]}
		inServer := setup.build(threads, 0, log)
		// The server has found the runtime by the time that it starts a worker.
		setup.Runtimes.Offline, setup.Runtimes.Progress = true, nil
		opts := isolated.Options{Command: modelWorker, Setup: setup, Budget: threads}
		if definition.WorkerEnv != nil {
			opts.Env = definition.WorkerEnv()
		}
		backends[name] = isolated.Wrap(inServer, opts)
	}
	return backends
}

// RunModelWorker serves one model for the process that started this one. It outlasts
// a signal to stop, as the server still needs it to drain.
func RunModelWorker() error {
	return isolated.Work(func(setup backendSetup, threads isolated.Threads, log *slog.Logger) backend.Backend {
		return setup.build(cpu.NewBudget(threads.Own), threads.Server, log)
	})
}
