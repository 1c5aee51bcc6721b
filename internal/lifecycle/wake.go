package lifecycle

import (
	"context"
	"fmt"
	"slices"
	"time"

	"neso/internal/infer"
	"neso/internal/repository"
)

// A waking is one load that any number of requests wait for.
type waking struct {
	began time.Time
	done  chan struct{}
	err   error
}

// retryFailureAfter keeps a stream of requests for a broken model from loading it,
// and evicting others to do so, without pause. A change to its files ends the wait.
const retryFailureAfter = 5 * time.Second

type failure struct {
	files repository.Stamp
	at    time.Time
	err   error
	// fallBack is set while the plan before the failed one is worth trying.
	fallBack bool
}

// offer lists a model as available, and loads it only if it is pinned.
func (m *Manager) offer(e *model, f folder) error {
	p, err := readPlan(&m.opts, f, request{})
	if err != nil {
		return m.failed(e, infer.Latest, err)
	}
	m.logSkipped(p.skipped)
	if p.pinned {
		return m.apply(e, p)
	}
	offers := make([]*Offer, len(p.wanted))
	for i, number := range p.wanted {
		offers[i] = &Offer{Name: f.Name, Number: number}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.setOffers(e, p, offers)
	return nil
}

// acquireAsleep is Acquire for a model that has to wake first.
func (m *Manager) acquireAsleep(ctx context.Context, name string, version int64) (*Version, error) {
	m.discover(ctx, name)
	m.mu.Lock()
	defer m.mu.Unlock()
	e, err := m.modelNamed(name)
	if err != nil {
		return nil, err
	}
	m.waiters.Add(1)
	e.waiters++
	defer func() {
		e.waiters--
		m.waiters.Done()
	}()
	// It is a loop because an unload call may get in between.
	for m.sleeping(e) {
		w := m.beginWake(e)
		m.mu.Unlock()
		select {
		case <-w.done:
			err = w.err
		case <-ctx.Done():
			err = fmt.Errorf("model %s: the caller gave up while it was waking: %w", e.id, ctx.Err())
		}
		m.mu.Lock()
		if err != nil {
			return nil, err
		}
	}
	offer, err := e.find(version)
	if err != nil {
		return nil, err
	}
	offer.loaded.holders.Add(1)
	return offer.loaded, nil
}

// discover lets OnDemand serve a model that was added, or mended, after the start.
func (m *Manager) discover(ctx context.Context, name string) {
	if m.opts.Mode != OnDemand || m.hasPlan(name) {
		return
	}
	folders, _ := m.locate(name) // with none, the caller says that the model is unknown
	for _, f := range folders {
		// A failure shows in the index, and to the request that tries a wake.
		_ = m.change(ctx, f.id, func(e *model) error {
			if e.plan != nil {
				return nil // another caller was first
			}
			return m.offer(e, f)
		})
	}
}

// sleeping reports whether a request should wake a model. The manager's lock must be held.
func (m *Manager) sleeping(e *model) bool {
	return !e.awake() && (len(e.offers) > 0 || m.opts.Mode == OnDemand)
}

// beginWake starts a wake unless one is under way. The manager's lock must be
// held, by a waiter or a task.
func (m *Manager) beginWake(e *model) *waking {
	if e.waking != nil {
		return e.waking
	}
	w := &waking{began: time.Now(), done: make(chan struct{})}
	e.waking = w
	m.tasks.Go(func() {
		err := e.turn.acquire(m.life)
		if err == nil {
			defer e.turn.release()
			err = m.wake(e, w)
		}
		m.mu.Lock()
		defer m.mu.Unlock()
		if e.waking == w {
			e.waking, e.stuck, w.err = nil, err != nil, err
			close(w.done)
		}
	})
	return w
}

// endWake lets the waiters go as soon as any change has loaded their model. They
// keep it from eviction, so they must not wait on for its turn, which a reload may
// hold until there is room. The manager's lock must be held.
func (m *Manager) endWake(e *model) {
	if w := e.waking; w != nil {
		e.waking = nil
		m.counters.woke(e.id.name, time.Since(w.began))
		close(w.done)
	}
}

// wake runs in the model's turn.
func (m *Manager) wake(e *model, w *waking) error {
	m.mu.RLock()
	needed := e.waking == w && m.sleeping(e)
	m.mu.RUnlock()
	if !needed {
		return nil
	}
	var err error
	if m.opts.Mode == OnDemand {
		err = m.wakeFromFolder(e)
	} else if err = m.apply(e, e.plan); err != nil {
		e.log.Error("failed to load again", "error", err)
		m.mu.Lock()
		m.setOffers(e, nil, nil)
		m.mu.Unlock()
	}
	if err != nil && infer.CodeOf(err) != infer.NotFound {
		// The request that met the failure did nothing wrong.
		return infer.Errorf(infer.Unavailable, "%w", err)
	}
	return err
}

// wakeFromFolder loads what the model's folder holds now, or else what it served
// before, so that a broken or half-copied new version leaves the old in service.
func (m *Manager) wakeFromFolder(e *model) error {
	var asked request
	f, err := m.relocate(e.id)
	if e.plan != nil {
		if asked = e.plan.request; asked.scratch {
			f, err = e.plan.folder, nil
		}
	}
	if err != nil {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.withdraw(e)
		return err
	}

	before := e.plan
	last := &e.lastFailure
	var tried *plan
	if last.err == nil || time.Since(last.at) > retryFailureAfter || last.files != repository.StampModel(f.Dir) {
		if tried, err = readPlan(&m.opts, f, asked); err != nil {
			err = m.failed(e, infer.Latest, err)
		} else if err = m.apply(e, tried); err == nil {
			*last = failure{}
			return nil
		}
		e.log.Error("failed to wake", "error", err)
		*last = failure{files: repository.StampModel(f.Dir), at: time.Now(), err: err}
		last.fallBack = before != nil && (tried == nil || !slices.Equal(tried.wanted, before.wanted) || tried.whole != before.whole)
	}
	if last.fallBack && before != nil {
		if last.fallBack = m.apply(e, before) == nil; last.fallBack {
			_ = m.failed(e, infer.Latest, last.err) // keeps the reason in the index
			return nil
		}
	}
	return last.err
}

// replace answers a backend that finds its open model unfit. Requests wait for the
// new load, and get no more answers from the old.
func (m *Manager) replace(e *model, unfit *weights) {
	if e.turn.acquire(m.life) != nil {
		return
	}
	defer e.turn.release()
	m.mu.Lock()
	defer m.mu.Unlock()
	for v := range e.versions() {
		if v.weights == unfit {
			m.tasks.Go(m.takeOut(e.offers))
			m.beginWake(e)
			return
		}
	}
}
