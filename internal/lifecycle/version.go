package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"neso/internal/backend"
	"neso/internal/config"
	"neso/internal/observe"
	"neso/internal/pb"
	"neso/internal/sched"
	"neso/internal/sched/dynamic"
	"neso/internal/signature"
)

// A Version is a loaded version of a model. Its fields do not change.
type Version struct {
	Number    int64
	Dir       string // the model's folder
	Config    *pb.ModelConfig
	Signature *signature.Signature
	Scheduler sched.Scheduler
	Stats     *observe.ModelStats
	// Instances include the passive ones, which the scheduler does not feed.
	Instances []backend.Instance

	model backend.Model
	log   *slog.Logger
	// users counts the Acquire calls not yet released. It is added to only under
	// the manager's lock while the version serves, so no Add can race the Wait.
	users sync.WaitGroup
}

// Release ends the use that Acquire began.
func (v *Version) Release() { v.users.Done() }

// openVersion loads and warms a version. Nothing can reach it yet.
func (m *Manager) openVersion(ctx context.Context, p *plan, number int64) (_ *Version, err error) {
	started := time.Now()
	v := &Version{Number: number, Dir: p.source.Dir, log: m.opts.Log.With("model", p.source.Name, "version", number)}
	v.model, err = p.backend.Open(ctx, p.spec(number, v.log))
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			v.closeBackend()
		}
	}()

	if err := v.configure(p.draft, m.opts.Config); err != nil {
		return nil, err
	}
	active, err := v.createInstances(ctx)
	if err != nil {
		return nil, err
	}
	if err := m.warmer.Warm(ctx, v); err != nil {
		return nil, err
	}
	v.Scheduler = dynamic.New(v.Config, active)
	took := time.Since(started)
	v.Stats = m.opts.Metrics.Track(observe.Model{
		Name: p.source.Name, Version: number, Config: v.Config, LoadTime: took, Pending: v.Scheduler.Pending,
	})
	v.log.Info("loaded", "took", took.Round(10*time.Microsecond))
	return v, nil
}

func (v *Version) configure(draft *config.Draft, opts config.Options) error {
	cfg, warnings, err := draft.Complete(v.model.Describe(), opts)
	if err != nil {
		return err
	}
	for _, warning := range warnings {
		v.log.Warn(warning)
	}
	labels, err := config.ReadLabels(v.Dir, cfg)
	if err != nil {
		return err
	}
	v.Config, v.Signature = cfg, signature.New(cfg, labels)
	return nil
}

// createInstances fills v.Instances, and returns those that are not passive.
func (v *Version) createInstances(ctx context.Context) ([]sched.Executor, error) {
	var active []sched.Executor
	for _, group := range v.Config.GetInstanceGroup() {
		for i := range group.GetCount() {
			name := fmt.Sprintf("%s_%d", group.GetName(), i)
			instance, err := v.model.NewInstance(ctx, backend.InstanceSpec{Name: name, Config: v.Config, Group: group})
			if err != nil {
				return nil, err
			}
			v.Instances = append(v.Instances, instance)
			if !group.GetPassive() {
				active = append(active, instance)
			}
		}
	}
	if len(active) == 0 {
		return nil, errors.New("every instance_group is passive, so nothing would answer requests; remove 'passive: true' from one")
	}
	return active, nil
}

// drain finishes the requests that v has accepted, and frees it. v must be out
// of Acquire's reach.
func (v *Version) drain() {
	v.Scheduler.Flush()
	v.users.Wait()
	v.Scheduler.Close()
	v.Stats.Close()
	v.closeBackend()
}

func (v *Version) closeBackend() {
	var errs []error
	for _, instance := range v.Instances {
		errs = append(errs, instance.Close())
	}
	if err := errors.Join(append(errs, v.model.Close())...); err != nil {
		v.log.Warn("the backend did not close cleanly", "error", err)
	}
}
