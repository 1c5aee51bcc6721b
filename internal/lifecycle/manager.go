// Package lifecycle brings the model versions that are loaded into line with
// those that are wanted, and lends the loaded ones to requests.
package lifecycle

import (
	"context"
	"fmt"
	"log/slog"
	"sync"

	"golang.org/x/sync/errgroup"

	"neso/internal/backend"
	"neso/internal/config"
	"neso/internal/infer"
	"neso/internal/observe"
	"neso/internal/repository"
)

// Options configure a Manager.
type Options struct {
	Repositories []string
	// Backends is by the name that configurations use.
	Backends map[string]backend.Backend
	Config   config.Options
	// ConfigName prefers configs/NAME.pbtxt to config.pbtxt.
	ConfigName string
	// LoadThreads models load at once, and each gets LoadRetries further tries.
	LoadThreads, LoadRetries int
	Metrics                  *observe.Metrics
	Log                      *slog.Logger
}

// A Warmer sends a version its warm-up requests, before clients can reach it.
type Warmer interface {
	Warm(ctx context.Context, v *Version) error
}

// A Manager owns the loaded models.
type Manager struct {
	opts   Options
	warmer Warmer

	mu     sync.RWMutex // guards the fields below and every model; never held across a load
	models map[string]*model
	closed bool
}

// A model is what the manager knows of one name.
type model struct {
	serving []*Version // ascending
	// failures says why each wanted version is not serving. A failure that comes
	// before the versions are known is under infer.Latest.
	failures map[int64]error
}

// New returns a manager with nothing loaded.
func New(opts Options, warmer Warmer) *Manager {
	return &Manager{opts: opts, warmer: warmer, models: map[string]*model{}}
}

// Start loads every model. One that fails shows in Statuses; an error means
// that a repository cannot be read, or that ctx ended.
func (m *Manager) Start(ctx context.Context) error {
	found, skipped, err := m.scan()
	if err != nil {
		return err
	}
	m.logSkipped(skipped)
	var loads errgroup.Group
	loads.SetLimit(max(1, m.opts.LoadThreads))
	for name, sources := range found {
		loads.Go(func() error {
			loaded := m.load(ctx, sources)
			m.mu.Lock()
			defer m.mu.Unlock()
			m.models[name] = loaded
			return ctx.Err()
		})
	}
	return loads.Wait()
}

// scan lists the folders that claim each model name.
func (m *Manager) scan() (map[string][]repository.Model, []repository.Skipped, error) {
	found := map[string][]repository.Model{}
	var allSkipped []repository.Skipped
	for _, root := range m.opts.Repositories {
		models, skipped, err := repository.Scan(root)
		if err != nil {
			return nil, nil, err
		}
		allSkipped = append(allSkipped, skipped...)
		for _, source := range models {
			found[source.Name] = append(found[source.Name], source)
		}
	}
	return found, allSkipped, nil
}

// load opens all the wanted versions of a model, or none.
func (m *Manager) load(ctx context.Context, sources []repository.Model) *model {
	fail := func(version int64, err error) *model {
		return &model{failures: map[int64]error{version: err}}
	}
	if len(sources) > 1 {
		return fail(infer.Latest, fmt.Errorf("model appears in two or more repositories: %s and %s; rename one", sources[0].Dir, sources[1].Dir))
	}
	p, err := m.readPlan(sources[0])
	if err != nil {
		return fail(infer.Latest, err)
	}
	loaded := &model{}
	for _, number := range p.wanted {
		v, err := m.openWithRetries(ctx, p, number)
		if err != nil {
			for _, opened := range loaded.serving {
				opened.drain()
			}
			return fail(number, err)
		}
		loaded.serving = append(loaded.serving, v)
	}
	return loaded
}

func (m *Manager) openWithRetries(ctx context.Context, p *plan, number int64) (*Version, error) {
	for retries := m.opts.LoadRetries; ; retries-- {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		v, err := m.openVersion(ctx, p, number)
		if err == nil || retries <= 0 {
			return v, err
		}
		m.opts.Log.Warn("trying the load again", "model", p.source.Name, "version", number, "error", err)
	}
}

// Flush stops every model from holding requests back for fuller batches.
func (m *Manager) Flush() {
	for _, v := range m.Serving() {
		v.Scheduler.Flush()
	}
}

// Close refuses further requests, waits for those accepted, and unloads every
// model. If ctx ends first, what is still running is left to the process's exit.
func (m *Manager) Close(ctx context.Context) error {
	m.mu.Lock()
	m.closed = true
	var drains sync.WaitGroup
	for _, entry := range m.models {
		for _, v := range entry.serving {
			drains.Go(v.drain)
		}
		entry.serving = nil
	}
	m.mu.Unlock()

	drained := make(chan struct{})
	go func() {
		drains.Wait()
		close(drained)
	}()
	select {
	case <-drained:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("requests were still running: %w", ctx.Err())
	}
}
