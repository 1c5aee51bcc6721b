package triton

import (
	"slices"
	"unsafe"
)

// A ModelSpec says which library opens which model.
type ModelSpec struct {
	// Backend is its name, Library its file, and BackendDir the folder that it takes for its own.
	Backend, Library, BackendDir string
	// Settings is {"cmdline":{...}}.
	Settings string

	Name         string
	Version      int64
	Dir          string
	AutoComplete bool
}

// A Model is an initialized backend with its one model.
type Model struct {
	Attributes
	host    *Host
	address uintptr
}

// Attributes are what a backend says of itself.
type Attributes struct {
	// Preferred are the groups that it would like for a model that has none, best first.
	Preferred []Group
	// DeviceBlocking says that the instances on one card are to take turns.
	DeviceBlocking bool
	// ParallelLoading says that its instances may be initialized at the same time.
	ParallelLoading bool
	// HasReadyHook says that Instance.Ready is worth asking.
	HasReadyHook bool
	// HasBatchingHooks says that it has a batching strategy of its own, which is never called.
	HasBatchingHooks bool
}

// A Group is some instances. A Count of 0 leaves their number open.
type Group struct {
	Kind    Kind
	Count   int
	Devices []uint64
}

// OpenModel loads a backend's library, and runs its initializers.
func (h *Host) OpenModel(spec ModelSpec) (*Model, error) {
	m := &Model{host: h}
	converted := cModelSpec{
		backendName: spec.Backend, library: spec.Library, backendDirectory: spec.BackendDir, backendConfig: spec.Settings,
		name: spec.Name, version: uint64(spec.Version), directory: spec.Dir, autoComplete: flag(spec.AutoComplete),
	}
	if err := h.takeError(invoke(h.fn.modelOpen, uintptr(unsafe.Pointer(&converted)), uintptr(unsafe.Pointer(&m.address)))); err != nil {
		return nil, err
	}
	said := (*cAttributes)(unsafe.Pointer(invoke(h.fn.modelAttributes, m.address)))
	m.Attributes = Attributes{
		DeviceBlocking: said.deviceBlocking != 0, ParallelLoading: said.parallelInstanceLoading != 0,
		HasReadyHook: said.hasReadyHook != 0, HasBatchingHooks: said.hasBatchingHooks != 0,
	}
	for _, group := range said.preferredGroups.items() {
		m.Preferred = append(m.Preferred, Group{group.kind, int(group.count), slices.Clone(group.devices.items())})
	}
	return m, nil
}

// Close finalizes the model and its backend, after the instances.
func (m *Model) Close() error { return m.host.takeError(invoke(m.host.fn.modelClose, m.address)) }
