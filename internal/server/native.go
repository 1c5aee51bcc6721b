package server

import (
	"context"
	"log/slog"

	"neso/internal/backend"
	"neso/internal/backend/forest"
	"neso/internal/backend/isolated"
	"neso/internal/backend/llamacpp"
	"neso/internal/backend/onnx"
	"neso/internal/backend/openvino"
	"neso/internal/cpu"
	"neso/internal/native/llama"
	"neso/internal/runtimes"
)

// A nativeBackend is one that is built into the binary, and opens a runtime's library.
type nativeBackend struct {
	runtime string
	// build runs in the server, in each model's worker and in the snapshot builder.
	build func(backendParts) isolated.Assessor
	// workerEnv, if set, returns the variables that its workers start with.
	workerEnv func() []string
}

// nativeBackends is by the name that configs and flags use. An entry gives a backend
// its --backend-config keys, workers and, if it can have them, snapshots.
var nativeBackends = map[string]nativeBackend{
	ONNXBackend: {runtime: runtimes.ONNXRuntime, build: func(p backendParts) isolated.Assessor {
		return onnx.New(onnx.Options{Library: p.library, GPU: p.gpu, Budget: p.threads, ServerThreads: p.serverThreads, Settings: p.settings, Log: p.log})
	}},
	forest.Name: {runtime: runtimes.Treelite, build: func(p backendParts) isolated.Assessor {
		return forest.New(forest.Options{Library: p.library, Importer: forestImporter, Threads: max(p.serverThreads, p.threads.Threads()), Settings: p.settings, Log: p.log})
	}},
	openvino.Name: {runtime: runtimes.OpenVINO, build: func(p backendParts) isolated.Assessor {
		return openvino.New(openvino.Options{Library: p.library, Budget: p.threads, ServerThreads: p.serverThreads, Settings: p.settings, Log: p.log})
	}},
	llamacpp.Name: {runtime: runtimes.LlamaCPP, workerEnv: llama.Environment, build: func(p backendParts) isolated.Assessor {
		return llamacpp.New(llamacpp.Options{Library: p.library, GPU: p.gpu, Threads: p.threads.Threads(), Settings: p.settings, Log: p.log})
	}},
}

// HasBackend reports whether a backend of that name is built in.
func HasBackend(name string) bool {
	_, native := nativeBackends[name]
	return native || name == PythonBackend || runtimes.FindFramework(name) != nil
}

// backendParts are what any native backend is made from.
type backendParts struct {
	library  func(context.Context) (string, error)
	gpu      backend.GPURuntime // for a runtime that has a build for cards
	settings map[string]string
	threads  *cpu.Budget
	// serverThreads is the whole budget if threads is only a worker's part of it, and otherwise 0.
	serverThreads int
	log           *slog.Logger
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
	native := nativeBackends[s.Name]
	forGPUs := runtimes.ForGPUs(native.runtime)
	return native.build(backendParts{
		gpu: backend.GPURuntime{
			Library:   func(ctx context.Context) (string, error) { return s.Runtimes.Library(ctx, forGPUs) },
			Installed: func() bool { return s.Runtimes.Has(forGPUs) },
		},
		library:  func(ctx context.Context) (string, error) { return s.Runtimes.Library(ctx, native.runtime) },
		settings: s.Settings, threads: threads, serverThreads: serverThreads, log: log,
	})
}

// newBackends returns the native backends, which run a model in a worker where they have to.
func (o *BackendOptions) newBackends(threads *cpu.Budget, log *slog.Logger) map[string]backend.Backend {
	backends := map[string]backend.Backend{}
	for name, native := range nativeBackends {
		setup := backendSetup{name, o.Runtimes, o.Settings[name]}
		inServer := setup.build(threads, 0, log)
		// The server has found the runtime by the time that it starts a worker.
		setup.Runtimes.Offline, setup.Runtimes.Progress = true, nil
		opts := isolated.Options{Command: modelWorker, Setup: setup, Budget: threads}
		if native.workerEnv != nil {
			opts.Env = native.workerEnv()
		}
		backends[name] = isolated.Wrap(inServer, opts)
	}
	return backends
}

// RunModelWorker serves one model for the process that started this one. It outlasts
// a signal to stop, as the server still needs it to drain.
func RunModelWorker(context.Context) error {
	return isolated.Work(func(setup backendSetup, threads isolated.Threads, log *slog.Logger) backend.Backend {
		return setup.build(cpu.NewBudget(threads.Own), threads.Server, log)
	})
}
