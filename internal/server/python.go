package server

import (
	"maps"
	"slices"

	"neso/internal/backend"
	"neso/internal/backend/llamacpp"
	"neso/internal/backend/onnx"
	"neso/internal/backend/python"
	"neso/internal/lifecycle"
	"neso/internal/observe"
	"neso/internal/pb"
	"neso/internal/runtimes"
	"neso/internal/snapshot"
)

// PythonBackend is the name by which configs and flags know the Python backend.
const PythonBackend = python.Name

// IsPython reports whether b is the backend that AddPython adds.
func IsPython(b backend.Backend) bool {
	_, ok := b.(*python.Backend)
	return ok
}

// AddPython adds the Python backend, and those that run in its workers, to models.
// store is nil if snapshots are off. stop follows the closing of the models.
func (o *BackendOptions) AddPython(models *lifecycle.Options, threads int, store *snapshot.Store, metrics *observe.Custom) (stop func()) {
	settings := maps.Clone(o.Settings)
	if slices.Contains(o.Libraries.TakeOver, PythonBackend) {
		delete(settings, PythonBackend) // the built-in backend would only warn of them
	}
	b := python.New(python.Options{
		Runtimes: &o.Runtimes, BackendDir: o.BackendDir, Settings: settings,
		AutoComplete: models.Config.AutoComplete, Threads: threads, Snapshots: store, Metrics: metrics, Log: models.Log,
	})
	models.Backends[PythonBackend] = b
	// A Python-based backend may take the name of any built-in one but these.
	models.OtherBackend = func(cfg *pb.ModelConfig, modelDir string) backend.Backend {
		if name := cfg.GetBackend(); name == onnx.Name || name == llamacpp.Name || name == PythonBackend {
			return nil
		}
		return b.Based(cfg, modelDir)
	}
	models.Config.IsPythonBased = func(cfg *pb.ModelConfig, modelDir string) bool { return b.Based(cfg, modelDir) != nil }
	for _, framework := range runtimes.Frameworks {
		models.Backends[framework.Name] = b
	}
	return b.Close
}
