package lifecycle

import (
	"errors"
	"time"

	"neso/internal/backend"
	"neso/internal/config"
	"neso/internal/infer"
	"neso/internal/repository"
	"neso/internal/sched"
	"neso/internal/sched/dynamic"
	"neso/internal/sched/ensemble"
	"neso/internal/sched/padding"
	"neso/internal/sched/sequence"
	"neso/internal/signature"
)

// Everything in this file runs in the model's turn, on versions that no request can reach yet.

// openAll opens all of the versions or none. With an error, it says which failed.
func (m *Manager) openAll(e *model, p *plan, numbers []int64, keys map[int64]key, members []*Offer) (opened []*Version, culprit int64, err error) {
	leave, err := m.enter(m.loadSlots, e)
	if err != nil {
		return nil, infer.Latest, err
	}
	defer leave()
	var size int64
	for _, number := range numbers {
		var v *Version
		if v, err = m.openWithRetries(e, p, number, keys[number], members); err == nil {
			opened, size = append(opened, v), size+v.size.Load()
			err = m.checkFits(size, 0)
		}
		if err != nil {
			for _, v := range opened {
				v.drain(neverPark)
				if v.Offer != e.offerOf(v.Number) {
					v.Stats.Close()
				}
			}
			return nil, number, err
		}
	}
	return opened, 0, nil
}

func (m *Manager) openWithRetries(e *model, p *plan, number int64, k key, members []*Offer) (*Version, error) {
	for retries, interruptions := m.opts.LoadRetries, backend.InterruptedRetries; ; {
		if err := m.life.Err(); err != nil {
			return nil, err
		}
		v, err := m.open(e, p, number, k, members)
		switch {
		case interruptions > 0 && errors.Is(err, backend.ErrInterrupted):
			interruptions--
		case err != nil && retries > 0:
			retries--
		default:
			return v, err
		}
		e.log.Warn("trying the load again", "version", number, "error", err)
	}
}

// open loads and warms a version. It takes over what it can from
// the model's present offer of that number.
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
	m.track(e, v, took, cached)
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

// newScheduler returns the scheduler that a version's configuration asks for.
func (m *Manager) newScheduler(e *model, v *Version, members []*Offer) (sched.Scheduler, error) {
	var gate sched.Gate = sched.Unbounded{}
	if v.weights.Describe().ComputeBound && !usesCards(v.Config) {
		gate = m.opts.Threads.NewShare()
	}
	started := func(id any) { m.supersedeSequence(e, v, id) }
	switch {
	case v.Config.GetEnsembleScheduling() != nil:
		return ensemble.New(ensemble.Options{
			Config: v.Config, Members: asMembers(members), Namespace: e.id.namespace, Invoker: m.host, Hold: v.hold, Started: started,
		})
	case v.Config.GetSequenceBatching() != nil:
		return sequence.New(sequence.Options{
			Config: v.Config, Dir: v.Dir, Instances: v.active, Gate: gate, Limiter: v.limiter(), Hold: v.hold, Log: v.log, Started: started,
		})
	default:
		return dynamic.New(v.Config, padding.Wrap(v.Config, v.active), gate, v.limiter()), nil
	}
}
