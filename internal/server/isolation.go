package server

import (
	"context"
	"log/slog"

	"neso/internal/backend"
	"neso/internal/backend/isolated"
	"neso/internal/backend/onnx"
	"neso/internal/cpu"
	"neso/internal/runtimes"
)

// modelWorker is the command line that calls RunModelWorker, whatever the server's own name.
var modelWorker = []string{"neso", "model-worker"}

// onnxSetup is what the ONNX backend is made from, in the server and in its workers.
type onnxSetup struct {
	Runtimes runtimes.Finder
	Settings map[string]string
}

func (s onnxSetup) options(threads *cpu.Budget, log *slog.Logger) onnx.Options {
	return onnx.Options{
		Library:  func(ctx context.Context) (string, error) { return s.Runtimes.Library(ctx, runtimes.ONNXRuntime) },
		Budget:   threads,
		Settings: s.Settings,
		Log:      log,
	}
}

// newONNX returns the ONNX backend, which runs a model in a worker where it has to.
func (o *BackendOptions) newONNX(threads *cpu.Budget, log *slog.Logger) backend.Backend {
	setup := onnxSetup{o.Runtimes, o.ONNXSettings}
	inServer := onnx.New(setup.options(threads, log))
	// The server has found the runtime by the time that it starts a worker.
	setup.Runtimes.Offline, setup.Runtimes.Progress = true, nil
	return isolated.Wrap(inServer, isolated.Options{Command: modelWorker, Setup: setup, Budget: threads})
}

// RunModelWorker serves one model for the process that started this one. It outlasts
// a signal to stop, as the server still needs it to drain.
func RunModelWorker(context.Context) error {
	return isolated.Work(func(setup onnxSetup, threads isolated.Threads, log *slog.Logger) backend.Backend {
		opts := setup.options(cpu.NewBudget(threads.Own), log)
		opts.ServerThreads = threads.Server
		return onnx.New(opts)
	})
}
