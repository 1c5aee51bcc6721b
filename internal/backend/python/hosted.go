package python

import (
	"context"
	"errors"
	"path/filepath"
	"strconv"
	"sync"

	"neso/internal/backend"
	"neso/internal/config"
	"neso/internal/repository"
	"neso/internal/runtimes"
	"neso/internal/worker"
)

// frameworkFor returns the built-in backend that is to run a model, or nil if the user's
// code does. A Python-based backend of the same name comes first.
func (b *Backend) frameworkFor(spec backend.Spec) *runtimes.Framework {
	f := runtimes.FindFramework(spec.Config.GetBackend())
	if f == nil || runtimeOf(spec.Config) != defaultFile || b.findRuntime(spec.Config, spec.VersionDir, spec.Dir) != "" {
		return nil
	}
	return f
}

func hostedFiles(spec backend.Spec) (files, error) {
	path := filepath.Join(spec.VersionDir, spec.Config.GetDefaultModelFilename())
	if config.ChoosesFileByCard(spec.Config) {
		return files{path, spec.Dir, spec.VersionDir}, nil
	}
	err := repository.CheckArtifact(path)
	if err == nil && spec.Config.GetBackend() == "pytorch" {
		err = checkTorchFile(path)
	}
	return files{path, spec.Dir, spec.VersionDir}, err
}

// A hosting is the part of a model that a built-in backend runs.
// python/neso/_hosting.py is the other side.
type hosting struct {
	*runtimes.Framework
	merged bool     // it is given merged batches
	warned sync.Map // by message
	// first is the process that described the model, until an instance claims it.
	first *pending // under the model's lock
}

// A pending is a worker whose start is held up, so that the process which has read a model
// to describe it can go on to be an instance.
type pending struct {
	assigned chan backend.InstanceSpec
	cancel   context.CancelFunc
	done     chan struct{} // closed once the next two are set
	worker   *worker.Worker
	err      error
}

// describe starts the model's first process.
func (m *model) describe(ctx context.Context) error {
	life, cancel := context.WithCancel(context.Background())
	p := &pending{assigned: make(chan backend.InstanceSpec, 1), cancel: cancel, done: make(chan struct{})}
	m.hosting.first = p
	defer context.AfterFunc(ctx, cancel)()

	answered := make(chan described, 1)
	var spec *backend.InstanceSpec // a worker's setups do not overlap
	setup := func(ctx context.Context, l *worker.Link) error {
		if err := m.openIn(ctx, l); err != nil {
			return err
		}
		if spec == nil {
			var d described
			if err := l.Call(ctx, "describe", nil, &d); err != nil {
				return err
			}
			answered <- d
			select {
			case assigned := <-p.assigned:
				spec = &assigned
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		return m.loadIn(ctx, l, *spec)
	}
	go func() {
		defer close(p.done)
		p.worker, p.err = m.startWorker(life, m.spec, setup)
	}()
	select {
	case d := <-answered:
		m.warnOfUnknown(d)
		m.hosting.merged = d.Merged
		if size, err := strconv.ParseInt(m.backend.opts.Settings[m.hosting.Name][defaultMaxBatchSize], 10, 32); err == nil {
			d.defaultMaxBatchSize = new(int32(size))
		}
		return d.fill(&m.description)
	case <-p.done:
		return errors.Join(ctx.Err(), p.err)
	}
}

// claim makes the process an instance.
func (p *pending) claim(ctx context.Context, spec backend.InstanceSpec) (*worker.Worker, error) {
	defer p.cancel()
	defer context.AfterFunc(ctx, p.cancel)()
	p.assigned <- spec
	<-p.done
	return p.worker, p.err
}

// takeFirst returns nil if the first process has been taken, or there was none.
func (m *model) takeFirst() (first *pending) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.hosting != nil {
		first, m.hosting.first = m.hosting.first, nil
	}
	return first
}

func (m *model) startHosted(ctx context.Context, spec backend.InstanceSpec) (_ *instance, err error) {
	i := &instance{model: m}
	if first := m.takeFirst(); first != nil {
		i.worker, err = first.claim(ctx, spec)
	} else {
		i.worker, err = m.startWorker(ctx, m.specFor(spec), func(ctx context.Context, l *worker.Link) error {
			if err := m.openIn(ctx, l); err != nil {
				return err
			}
			return m.loadIn(ctx, l, spec)
		})
	}
	if err != nil {
		return nil, err
	}
	if m.hosting.merged {
		i.merged = newMerged(i.worker, m.spec, spec.Config)
	}
	return i, nil
}

func (m *model) openIn(ctx context.Context, l *worker.Link) error {
	m.checkUnedited()
	opts := &m.backend.opts
	return l.Call(ctx, "open", struct {
		files
		Module       string            `json:"module"`
		Name         string            `json:"name"`
		Version      int64             `json:"version"`
		Config       string            `json:"config"`
		Settings     map[string]string `json:"settings"`
		AutoComplete bool              `json:"auto_complete"`
	}{
		m.files, "neso.frameworks." + m.hosting.Module, m.spec.Name, m.spec.Version,
		string(config.AppendJSON(nil, m.spec.Config)), opts.Settings[m.hosting.Name], opts.AutoComplete,
	}, nil)
}

func (m *model) loadIn(ctx context.Context, l *worker.Link, spec backend.InstanceSpec) error {
	var loaded initialized
	err := l.Call(ctx, "load", struct {
		Args    map[string]string `json:"args"`
		Group   string            `json:"group"`
		Threads int               `json:"threads"`
	}{m.tritonArgs(spec), spec.Group.GetName(), max(1, m.backend.opts.Threads/len(backend.InstanceSpecs(spec.Config, m.description)))}, &loaded)
	if loaded.HasIsReady {
		m.hasIsReady.Store(true)
	}
	return err
}
