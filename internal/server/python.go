package server

import (
	"neso/internal/backend"
	"neso/internal/backend/python"
	"neso/internal/lifecycle"
	"neso/internal/observe"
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
	b := python.New(python.Options{
		Runtimes: &o.Runtimes, BackendDir: o.BackendDir, Settings: o.Settings,
		AutoComplete: models.Config.AutoComplete, Threads: threads, Snapshots: store, Metrics: metrics, Log: models.Log,
	})
	models.Backends[PythonBackend], models.OtherBackend = b, b.Based
	for _, framework := range runtimes.Frameworks {
		models.Backends[framework.Name] = b
	}
	return b.Close
}
