// Package lifecycle brings the model versions that are loaded into line with
// those that are wanted, and lends the loaded ones to requests.
//
// Every change to a model is one operation: read a plan from its folder, open
// what the plan wants beside what is serving, and swap. The modes differ only in
// what sets that off: the start, a file event, a call, or a request.
//
// A model has an [Offer] for each version that clients may ask for, and an offer has a
// [Version] while it is in memory. A request gets one from [Manager.Acquire], in lookup.go.
// A load begins in swap.go, with a plan from plan.go, and opens versions in open.go.
package lifecycle

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"neso/internal/backend"
	"neso/internal/infer"
	"neso/internal/repository"
)

// A Host is the layer above, through which models and warm-ups send their requests.
type Host interface {
	infer.Host
	// Warm sends a version its warm-up requests, before clients can reach it.
	Warm(ctx context.Context, v *Version) error
}

// A Manager owns the loaded models.
type Manager struct {
	opts     Options
	host     Host
	catalog  backend.Catalog // the host, if it is one
	counters *counters
	epoch    time.Time // models' last uses are durations since this

	loadSlots semaphore // bounds the models that open at once
	roomTurn  semaphore // serves those who need memory in order

	listed chan struct{} // tells the poller that a store has a new listing

	// life ends at Close. Loads run under it and not under their callers'
	// contexts, as others may be waiting for the same load.
	life    context.Context
	endLife context.CancelFunc
	// tasks is all that may change a model. It is added to only under mu before sealed
	// is set, or by one of its members.
	tasks sync.WaitGroup

	mu sync.RWMutex // guards the fields below and every model; never held across a load or a drain
	// models has several of one name only with Namespacing or attachments.
	models map[string][]*model
	// attachments is by the name that each serves under.
	attachments map[string]*attachment
	// inTransit is the bytes of versions that are being opened or drained.
	inTransit int64
	promised  promise
	parked    []*parking // oldest first
	// Once closed, only the requests that accepted work still needs are taken: a
	// model's own, and the rest of a sequence. Once sealed, none is.
	closed, sealed bool
}

// New returns a manager with nothing loaded.
func New(opts Options, host Host) *Manager {
	if opts.Mode == "" {
		opts.Mode = None
	}
	m := &Manager{
		opts: opts, host: host, counters: newCounters(), epoch: time.Now(), models: map[string][]*model{},
		loadSlots: make(semaphore, max(1, opts.LoadThreads)), roomTurn: make(semaphore, 1), listed: make(chan struct{}, 1),
	}
	m.catalog, _ = host.(backend.Catalog)
	m.life, m.endLife = context.WithCancel(context.Background())
	opts.Metrics.Register(collector{m})
	for _, store := range opts.Stores {
		for _, metric := range store.Collectors() {
			opts.Metrics.Register(metric)
		}
	}
	return m
}

// Start loads the models that the mode begins with. One that fails shows in
// Statuses; an error means that a repository cannot be read, that a model named
// in the options does not exist, or that ctx ended.
func (m *Manager) Start(ctx context.Context) error {
	defer context.AfterFunc(ctx, m.endLife)()
	if err := m.startStores(ctx); err != nil {
		return err
	}
	found, skipped, err := m.scan()
	if err != nil {
		return err
	}
	m.logSkipped(skipped)
	if err := m.checkNamed(found); err != nil {
		return err
	}

	var polling *poller
	if m.opts.Mode == Poll {
		polling = m.newPoller(found) // first, so that no change during the loads is missed
	}
	m.followStores()
	var loads errgroup.Group
	loads.SetLimit(cap(m.loadSlots))
	for _, folders := range found {
		for _, f := range folders {
			loads.Go(func() error {
				m.startModel(f)
				return ctx.Err()
			})
		}
	}
	err = loads.Wait()
	if polling != nil {
		m.background(polling.run)
	}
	if m.opts.Mode == OnDemand && (m.opts.IdleTimeout > 0 || m.opts.MemoryBudget > 0) {
		m.background(m.sweep)
	}
	return err
}

// checkNamed fails if the options name a model that was not found.
func (m *Manager) checkNamed(found map[string][]folder) error {
	for _, name := range slices.Concat(m.opts.StartWith, m.opts.Pinned) {
		if name != AllModels && found[name] == nil {
			return m.errNoFolder(name)
		}
	}
	return nil
}

// startModel leaves a failure to show in Statuses.
func (m *Manager) startModel(f folder) {
	named := slices.Contains(m.opts.StartWith, f.Name) || slices.Contains(m.opts.StartWith, AllModels)
	if m.opts.Mode == Explicit && !named {
		return
	}
	_ = m.change(m.life, f.id, func(e *model) error {
		if m.opts.Mode != OnDemand || named {
			return m.load(e, f, terms{})
		}
		return m.offerAsleep(e, f)
	})
}

// background runs a task until Close, which it learns of from m.life.
func (m *Manager) background(task func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.closed {
		m.tasks.Go(task)
	}
}

func (m *Manager) logSkipped(skipped []repository.Skipped) {
	for _, entry := range skipped {
		m.opts.Log.Info("skipped", "path", entry.Path, "reason", entry.Reason)
	}
}

// pause reports false if the manager has closed meanwhile.
func (m *Manager) pause(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-m.life.Done():
		return false
	}
}
