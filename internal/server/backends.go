package server

import (
	"context"

	"neso/internal/backend"
	"neso/internal/backend/onnx"
	"neso/internal/cpu"
	"neso/internal/runtimes"
)

// ONNXBackend is the name by which configs and flags know the ONNX Runtime backend.
const ONNXBackend = "onnxruntime"

// BackendOptions say how models are opened.
type BackendOptions struct {
	Runtimes runtimes.Finder
	// ONNXSettings are the ONNX backend's --backend-config keys.
	ONNXSettings map[string]string
}

// openBackends gives the engine's options their backends. stop follows the engine's Close.
func (s *server) openBackends(threads *cpu.Budget) (stop func()) {
	s.Engine.Models.Backends = map[string]backend.Backend{
		ONNXBackend: onnx.New(onnx.Options{
			Library:  func(ctx context.Context) (string, error) { return s.Runtimes.Library(ctx, runtimes.ONNXRuntime) },
			Budget:   threads,
			Settings: s.ONNXSettings,
			Log:      s.Log,
		}),
	}
	return func() {}
}
