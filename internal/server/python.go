package server

import (
	"neso/internal/backend/python"
	"neso/internal/lifecycle"
	"neso/internal/observe"
	"neso/internal/snapshot"
)

// PythonBackend is the name by which configs and flags know the Python backend.
const PythonBackend = python.Name

// AddPython adds the Python backend, and those that are based on it, to models.
// store is nil if snapshots are off. stop follows the closing of the models.
func (o *BackendOptions) AddPython(models *lifecycle.Options, threads int, store *snapshot.Store, metrics *observe.Custom) (stop func()) {
	b := python.New(python.Options{
		Runtimes: &o.Runtimes, BackendDir: o.BackendDir, Settings: o.PythonSettings,
		AutoComplete: models.Config.AutoComplete, Threads: threads, Snapshots: store, Metrics: metrics, Log: models.Log,
	})
	models.Backends[PythonBackend], models.OtherBackend = b, b.Based
	return b.Close
}
