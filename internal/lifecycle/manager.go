// Package lifecycle brings the model versions that are loaded into line with
// those that are wanted, and lends the loaded ones to requests.
//
// Every change to a model is one operation: read a plan from its folder, open
// what the plan wants beside what is serving, and swap. The modes differ only in
// what sets that off: the start, a file event, a call, or a request.
package lifecycle

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"neso/internal/backend"
	"neso/internal/cache"
	"neso/internal/config"
	"neso/internal/cpu"
	"neso/internal/infer"
	"neso/internal/mirror"
	"neso/internal/observe"
	"neso/internal/pb"
	"neso/internal/repository"
	"neso/internal/sched/limiter"
)

// A Mode says what decides which models are loaded.
type Mode string

// The modes. The empty one is None.
const (
	None     Mode = "none"      // all, once, at the start
	Poll     Mode = "poll"      // all, following the repositories' files
	Explicit Mode = "explicit"  // those that calls ask for
	OnDemand Mode = "on-demand" // those that requests ask for, within a budget
)

// AllModels stands for every model in Options.StartWith.
const AllModels = "*"

// Options configure a Manager.
type Options struct {
	Repositories []string
	// Stores has those of Repositories that are URLs.
	Stores map[string]*mirror.Mirror
	// Namespacing lets repositories have models of the same name.
	Namespacing bool
	// Backends is by the name that configurations use.
	Backends map[string]backend.Backend
	// OtherBackend, if set, is asked first. It returns nil to leave a model to Backends.
	OtherBackend func(cfg *pb.ModelConfig, modelDir string) backend.Backend
	// NoBackend, if set, words the error for a model that neither has a backend for.
	NoBackend func(cfg *pb.ModelConfig, modelDir string) error
	Config    config.Options
	// Threads bounds the executions that run at once.
	Threads *cpu.Budget
	// Limiter is the rate limiter, or nil if it is off.
	Limiter *limiter.Limiter
	// Cache is nil unless the server has a response cache.
	Cache *cache.Cache
	// ConfigName prefers configs/NAME.pbtxt to config.pbtxt.
	ConfigName string
	// LoadThreads models load at once, and each gets LoadRetries further tries.
	LoadThreads, LoadRetries int

	Mode Mode
	// StartWith names the models to load at the start, in Explicit and OnDemand.
	StartWith []string
	// PollInterval is the time between scans in Poll, for changes that raise no event,
	// and between listings of Stores in Poll and OnDemand.
	PollInterval time.Duration
	// In OnDemand, models sleep to keep within MemoryBudget bytes, and after
	// IdleTimeout without a request, unless they are Pinned. Zero is no limit.
	MemoryBudget int64
	IdleTimeout  time.Duration
	Pinned       []string
	// MaxParked bounds the sleeping versions that keep something so as to wake sooner.
	MaxParked int

	Metrics *observe.Metrics
	Log     *slog.Logger
}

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

	var watcher *poller
	if m.opts.Mode == Poll {
		watcher = m.newPoller(found) // first, so that no change during the loads is missed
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
	if watcher != nil {
		m.background(watcher.run)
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
			return m.load(e, f, request{})
		}
		return m.offer(e, f)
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

// Flush stops every model from holding requests back for fuller batches.
func (m *Manager) Flush() {
	var schedulers []func()
	m.mu.RLock()
	for e := range m.all() {
		for v := range e.versions() {
			schedulers = append(schedulers, v.Scheduler.Flush)
		}
	}
	m.mu.RUnlock()
	for _, flush := range schedulers {
		flush()
	}
}

// Close refuses further requests, waits for those accepted, and unloads every
// model. If ctx ends first, what is still running is left to the process's exit.
func (m *Manager) Close(ctx context.Context) error {
	m.mu.Lock()
	m.closed = true
	m.mu.Unlock()
	m.Flush()

	drained := make(chan struct{})
	go func() {
		for !m.sealIfQuiet() {
			time.Sleep(recheckRoom)
		}
		m.endLife()
		m.tasks.Wait()
		m.mu.Lock()
		for e := range m.all() {
			m.withdraw(e)
		}
		m.mu.Unlock()
		m.tasks.Wait()
		close(drained)
	}()
	select {
	case <-drained:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("requests were still running: %w", ctx.Err())
	}
}

// sealIfQuiet waits for all models together, since any may yet call any other.
func (m *Manager) sealIfQuiet() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	for e := range m.all() {
		if e.waiters > 0 || len(e.draining) > 0 || slices.ContainsFunc(slices.Collect(e.versions()), (*Version).busy) {
			return false
		}
	}
	m.sealed = true
	return true
}

func errClosed(name string) error {
	return infer.Errorf(infer.Unavailable, "Server exiting: model %s takes no more requests; retry on another server", infer.Quote(name))
}

func (m *Manager) logSkipped(skipped []repository.Skipped) {
	for _, entry := range skipped {
		m.opts.Log.Info("skipped", "path", entry.Path, "reason", entry.Reason)
	}
}

// A semaphore admits its waiters in order.
type semaphore chan struct{}

func (s semaphore) acquire(ctx context.Context) error {
	select {
	case s <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s semaphore) release() { <-s }
