package python

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"neso/internal/backend"
	"neso/internal/config"
	"neso/internal/infer"
	"neso/internal/worker"
)

// isReadyLimit is Triton's.
const isReadyLimit = 5 * time.Second

type instance struct {
	model      *model
	worker     *worker.Worker
	hasIsReady atomic.Bool
}

func (m *model) startInstance(ctx context.Context, spec backend.InstanceSpec) (_ *instance, err error) {
	args := struct {
		files
		Args map[string]string `json:"args"`
	}{m.files, map[string]string{
		"model_config":             string(config.AppendJSON(nil, spec.Config)),
		"model_name":               m.spec.Name,
		"model_version":            strconv.FormatInt(m.spec.Version, 10),
		"model_repository":         m.spec.Dir,
		"model_instance_name":      spec.Name,
		"model_instance_kind":      strings.TrimPrefix(spec.Group.GetKind().String(), "KIND_"),
		"model_instance_device_id": "0",
	}}
	own := m.spec
	own.Config, own.Log = spec.Config, own.Log.With("instance", spec.Name)
	i := &instance{model: m}
	i.worker, err = m.startWorker(ctx, own, func(ctx context.Context, l *worker.Link) error {
		m.checkUnedited()
		var initialized struct {
			HasIsReady bool `json:"has_is_ready"`
		}
		err := l.Call(ctx, "initialize", args, &initialized)
		i.hasIsReady.Store(initialized.HasIsReady)
		return err
	})
	if err != nil {
		return nil, err
	}
	return i, nil
}

func (i *instance) Execute(b *infer.Batch) { i.worker.Execute(0, b) }

// Losses implements sched.Forgetful.
func (i *instance) Losses() uint64 { return i.worker.Losses() }

// Ready implements backend.Prober.
func (i *instance) Ready(ctx context.Context) bool {
	ready := i.worker.Alive()
	if !ready || !i.hasIsReady.Load() {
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
