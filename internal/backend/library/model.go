package library

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"

	"neso/internal/backend"
	"neso/internal/backend/locate"
	"neso/internal/config"
	"neso/internal/gpu"
	"neso/internal/native/triton"
	"neso/internal/pb"
	"neso/internal/worker"
)

// A loader is the backend as a worker has it. It is isolated.Linked, and opens one model.
type loader struct {
	setup
	link *worker.Link
}

func (l *loader) SetLink(link *worker.Link) { l.link = link }

func (l *loader) Size(backend.Spec) (int64, error) { return 0, errors.ErrUnsupported } // only the server asks

func (l *loader) Open(_ context.Context, spec backend.Spec) (backend.Model, error) {
	l.Regions.remove() // those of the worker that this one replaces
	m := &model{log: spec.Log, thread: newThread(), config: newLiveConfig(spec.Config), turns: map[int]*sync.Mutex{}}
	host, err := triton.Open(l.Library.Host, &server{reporter: newReporter(l.link, spec.Log), link: l.link, log: spec.Log, config: m.config})
	if err != nil {
		return nil, err
	}
	err = m.thread.do(func() (err error) {
		m.native, err = host.OpenModel(triton.ModelSpec{
			Backend: l.Library.Backend, Library: l.Library.Path, BackendDir: l.Library.Dir, Settings: l.Library.Settings,
			Name: spec.Name, Version: spec.Version, Dir: spec.Dir, AutoComplete: l.AutoComplete,
		})
		return err
	})
	if err != nil {
		return nil, locate.Advise(err)
	}
	if m.native.HasBatchingHooks {
		spec.Log.Warn("the library's own batching strategy has no effect: batches are formed by dynamic_batching alone", "library", l.Library.Path)
	}
	m.description = describe(spec, m.native.Preferred, gpu.Present)
	m.description.Amended = m.config.amendment()
	return m, nil
}

// describe follows the first group that a backend prefers and that the machine allows.
func describe(spec backend.Spec, preferred []triton.Group, hasCards func() bool) config.Description {
	description := config.Description{MayWriteFiles: true, GPU: true, DeviceTensors: true}
	groups := spec.Config.GetInstanceGroup()
	namesCards := slices.ContainsFunc(groups, func(group *pb.ModelInstanceGroup) bool {
		return group.GetKind() == pb.ModelInstanceGroup_KIND_GPU || len(group.GetGpus()) > 0
	})
	if at := slices.IndexFunc(preferred, func(g triton.Group) bool { return g.Kind == triton.KindCPU }); at >= 0 {
		description.DefaultInstances = preferred[at].Count
	}
	switch at := slices.IndexFunc(preferred, func(g triton.Group) bool { return g.Kind != triton.KindGPU || hasCards() }); {
	case at < 0:
	case preferred[at].Kind == triton.KindCPU:
		description.GPU = namesCards
	case preferred[at].Kind == triton.KindModel && len(groups) == 0:
		spec.Log.Warn("the library prefers instances of KIND_MODEL; to give it those, write instance_group [{ kind: KIND_MODEL }]")
	case len(groups) == 0 && (preferred[at].Count > 1 || len(preferred[at].Devices) > 0):
		spec.Log.Warn("the library prefers other instances than one on each card; to give it those, write an instance_group",
			"count", preferred[at].Count, "gpus", preferred[at].Devices)
	}
	return description
}

// A model is the worker's side of one.
type model struct {
	native      *triton.Model
	log         *slog.Logger
	thread      thread
	config      *liveConfig
	description config.Description
	// turns has a lock for each card whose instances take turns. Instances are made one at a time.
	turns     map[int]*sync.Mutex
	begun     int            // how many instances, ever
	instances sync.WaitGroup // those that have yet to be finalized
}

func (m *model) Describe() config.Description { return m.description }

// Memory is nothing, as the server measures the process.
func (m *model) Memory() backend.Memory { return backend.Memory{} }

// Close waits for any instance that the server has stopped waiting for, as the backend
// would free what that still uses.
func (m *model) Close() error {
	m.instances.Wait()
	defer close(m.thread)
	return m.thread.do(m.native.Close)
}
