package python

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"neso/internal/backend"
	"neso/internal/config"
	"neso/internal/infer"
	"neso/internal/worker"
)

// isReadyLimit is Triton's.
const isReadyLimit = 5 * time.Second

type instance struct {
	model  *model
	worker *worker.Worker
	merged *merged // nil if the worker is given the requests as they are
}

// initialized is what a worker says once it can execute.
type initialized struct {
	HasIsReady bool `json:"has_is_ready"`
}

func (m *model) startInstance(ctx context.Context, spec backend.InstanceSpec) (*instance, error) {
	if m.hosting != nil {
		return m.startHosted(ctx, spec)
	}
	args := struct {
		files
		Args map[string]string `json:"args"`
	}{m.files, m.tritonArgs(spec)}
	w, err := m.startWorker(ctx, m.specFor(spec), func(ctx context.Context, l *worker.Link) error {
		m.checkUnedited()
		var reply initialized
		if err := l.Call(ctx, "initialize", args, &reply); err != nil {
			return err
		}
		if reply.HasIsReady {
			m.hasIsReady.Store(true)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return &instance{model: m, worker: w}, nil
}

// tritonArgs are what initialize is given.
func (m *model) tritonArgs(spec backend.InstanceSpec) map[string]string {
	device := 0
	if spec.Device != nil {
		device = spec.Device.Ordinal
	}
	return map[string]string{
		"model_config":             string(config.AppendJSON(nil, spec.Config)),
		"model_name":               m.spec.Name,
		"model_version":            strconv.FormatInt(m.spec.Version, 10),
		"model_repository":         m.spec.Dir,
		"model_instance_name":      spec.Name,
		"model_instance_kind":      strings.TrimPrefix(spec.Group.GetKind().String(), "KIND_"),
		"model_instance_device_id": strconv.Itoa(device),
	}
}

func (m *model) specFor(spec backend.InstanceSpec) backend.Spec {
	own := m.spec
	own.Config, own.Log = spec.Config, own.Log.With("instance", spec.Name)
	return own
}

func (i *instance) Execute(b *infer.Batch) {
	if i.merged != nil {
		i.merged.execute(b)
	} else {
		i.worker.Execute(0, b)
	}
}

// Losses implements sched.Forgetful.
func (i *instance) Losses() uint64 { return i.worker.Losses() }

// Pid implements backend.Remote.
func (i *instance) Pid() int { return i.worker.Pid() }

// Ready implements backend.Prober.
func (i *instance) Ready(ctx context.Context) bool {
	ready := i.worker.Alive()
	if !ready || !i.model.hasIsReady.Load() {
		return ready
	}
	ctx, cancel := context.WithTimeout(ctx, isReadyLimit)
	defer cancel()
	if err := i.worker.Call(ctx, "is_ready", nil, &ready); err != nil {
		i.model.spec.Log.Warn("is_ready failed", "error", err)
		return false
	}
	return ready
}

func (i *instance) Close() error {
	i.worker.Close()
	m := i.model
	m.mu.Lock()
	defer m.mu.Unlock()
	m.instances = slices.DeleteFunc(m.instances, func(other *instance) bool { return other == i })
	return nil
}
