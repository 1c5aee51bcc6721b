package lifecycle

import (
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"neso/internal/backend"
	"neso/internal/config"
	"neso/internal/llm"
	"neso/internal/observe"
	"neso/internal/repository"
	"neso/internal/sched"
	"neso/internal/sched/ensemble"
	"neso/internal/sched/limiter"
	"neso/internal/signature"
)

// A Version is an offer in memory. Its exported fields do not change.
type Version struct {
	*Offer
	Dir       string // the model's folder
	Scheduler sched.Scheduler
	// Instances include the passive ones, which the scheduler does not feed.
	Instances []backend.Instance

	active  []sched.Executor
	limits  *limiter.Model // nil unless it is under the rate limiter
	weights *weights
	log     *slog.Logger
	touch   func() // notes the time of a use
	// holders counts the Acquire calls not yet released, and one more until drain.
	// It never rises again from zero.
	holders atomic.Int64
	unheld  chan struct{}
	// evicted lets it park once it has drained. It is under the manager's lock.
	evicted bool
}

// weights is a backend's open model. Two versions share it while one replaces the
// other with different instance groups.
type weights struct {
	backend.Model
	sharers atomic.Int32
	// unfit weights are on their way out, and are neither parked nor shared again.
	unfit atomic.Bool
	// Where what it reports is counted and, for a language model, how it last stood.
	stats      atomic.Pointer[observe.ModelStats]
	lastReport atomic.Pointer[llm.Report]
}

func (w *weights) close(log *slog.Logger) { warnOfClose(log, w.Close()) }

func warnOfClose(log *slog.Logger, err error) {
	if err != nil {
		log.Warn("the backend did not close cleanly", "error", err)
	}
}

// Release ends the use that Acquire began.
func (v *Version) Release() {
	v.touch()
	v.letGo()
}

func (v *Version) letGo() {
	if v.holders.Add(-1) == 0 {
		close(v.unheld)
	}
}

func (v *Version) busy() bool { return v.holders.Load() > 1 }

// open loads and warms a version, which nothing can reach yet. It takes over what
// it can from the model's present offer of that number.
func (m *Manager) open(e *model, p *plan, number int64, k key, members []*Offer) (_ *Version, err error) {
	prior := e.offerOf(number)
	started := time.Now()
	spec := p.spec(number, e.log)
	v := &Version{Dir: p.folder.Dir, log: spec.Log, unheld: make(chan struct{})}
	v.touch = func() { e.lastUsed.Store(int64(time.Since(m.epoch))) }
	v.holders.Store(1)
	verify := func() error { return p.draft.VerifyChecksums(m.life, p.folder.Dir, &e.digests) }
	if err := verify(); err != nil {
		return nil, err
	}
	if v.weights, err = m.openWeights(e, p, spec, k, prior); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			v.closeBackend(neverPark)
		}
	}()

	// A file may have been replaced in between. None is read again unless it was.
	if err := verify(); err != nil {
		return nil, err
	}

	woken := prior != nil && prior.key == k && prior.Config != nil
	if woken {
		v.Offer = prior
	} else if err := v.complete(spec, k, p.draft, m.opts.Config, members); err != nil {
		return nil, err
	}
	if err := m.limit(v); err != nil {
		return nil, err
	}
	if err := m.createInstances(v); err != nil {
		return nil, err
	}
	if err := m.host.Warm(m.life, v); err != nil {
		return nil, err
	}
	if v.Scheduler, err = m.newScheduler(e, v, members); err != nil {
		return nil, err
	}
	cached := m.cacheResponses(e, v, woken)

	took := time.Since(started).Round(10 * time.Microsecond)
	v.size.Store(v.weights.Memory().Total())
	if woken {
		v.log.Debug("woke", "took", took)
		return v, nil
	}
	offer := v.Offer
	tracked := observe.Model{
		Name: e.id.name, Namespace: e.id.namespace, Version: number, Config: v.Config, LoadTime: took, Cached: cached,
		Pending: func() int { return m.pending(offer) },
	}
	if v.weights.Describe().Language != nil {
		tracked.LastReports = func() []llm.Report { return m.lastReports(e, offer) }
	}
	if config.GPUWishOf(v.Config) != config.NoGPU {
		tracked.GPUMemory = func() map[int]int64 { return m.gpuMemory(offer) }
	}
	if _, reports := v.weights.Model.(backend.MemoryReporter); reports {
		tracked.ReportedMemory = func() []observe.MemoryUse { return m.reportedMemory(offer) }
	}
	offer.Stats = m.opts.Metrics.Track(tracked)
	v.log.Info("loaded", "took", took)
	return v, nil
}

func (m *Manager) openWeights(e *model, p *plan, spec backend.Spec, k key, prior *Offer) (*weights, error) {
	// While the model is changing, nobody else writes prior.loaded.
	if prior != nil && prior.key.sharesWeights(k) {
		if prior.loaded != nil && !prior.loaded.weights.unfit.Load() {
			prior.loaded.weights.sharers.Add(1)
			return prior.loaded.weights, nil
		}
		if w := m.resume(prior); w != nil {
			w.sharers.Store(1)
			return w, nil
		}
	}
	w := &weights{}
	w.sharers.Store(1)
	spec.Host, spec.Catalog = modelHost{m.host, m, e}, m.catalog
	spec.Report, spec.ReportResponses = w.report, w.reportResponses
	spec.Unfit = func() {
		w.unfit.Store(true)
		m.background(func() { m.replace(e, w) })
	}
	spec.Outdone = func() {
		w.unfit.Store(true)
		m.background(func() { m.reopen(e, w) })
	}
	files := repository.StampOwnFiles(spec.Dir, spec.Version)
	var err error
	if w.Model, err = p.backend.Open(m.life, spec); err != nil {
		return nil, err
	}
	if !w.Describe().MayWriteFiles && repository.StampOwnFiles(spec.Dir, spec.Version) != files {
		return nil, errors.Join(errors.New("its files changed while it was loading; load it again once they are whole"), w.Close())
	}
	return w, nil
}

// complete gives v a new offer.
func (v *Version) complete(spec backend.Spec, k key, draft *config.Draft, opts config.Options, members []*Offer) error {
	cfg, warnings, err := draft.Complete(v.weights.Describe(), opts)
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
	inheritLabels(labels, cfg, members)
	v.Offer = &Offer{
		Name: spec.Name, Number: spec.Version, Config: cfg, Signature: signature.New(cfg, labels),
		Language: v.readLanguage(spec, cfg), key: k, labels: labels, traits: ensemble.TraitsOf(cfg, asMembers(members)),
	}
	if takesDeviceInputs(cfg, v.weights.Describe()) {
		v.traits.TakesDeviceInputs = true
	}
	return nil
}

func (m *Manager) createInstances(v *Version) error {
	for _, spec := range backend.InstanceSpecs(v.Config, v.weights.Describe()) {
		instance, err := v.weights.NewInstance(m.life, spec)
		if err != nil {
			return err
		}
		v.Instances = append(v.Instances, instance)
		if v.TakesDeviceInputs() {
			instance = seated{instance, spec.Device}
		}
		if !spec.Group.GetPassive() {
			v.active = append(v.active, instance)
		}
	}
	return nil
}

func (m *Manager) pending(offer *Offer) int {
	m.mu.RLock()
	v := offer.loaded
	m.mu.RUnlock()
	if v == nil {
		return 0
	}
	return v.Scheduler.Pending()
}

// drain finishes the requests that v has accepted, and frees it. v must be out
// of Acquire's reach. park may take over its weights, and reports whether it has.
func (v *Version) drain(park func() bool) {
	v.Scheduler.Flush()
	v.letGo()
	<-v.unheld
	v.Scheduler.Close()
	v.closeBackend(park)
}

func neverPark() bool { return false }

func (v *Version) closeBackend(park func() bool) {
	if v.limits != nil {
		v.limits.Close()
	}
	var errs []error
	for _, instance := range v.Instances {
		errs = append(errs, instance.Close())
	}
	err := errors.Join(errs...)
	warnOfClose(v.log, err)
	if v.weights.sharers.Add(-1) == 0 && (err != nil || !park()) {
		v.weights.close(v.log)
	}
}
