package lifecycle

import (
	"errors"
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
	plan  *plan // nil if it could not be read
	err   error
}

// acquireAsleep is Acquire for a model that has to wake first.
func (m *Manager) acquireAsleep(r *infer.Request) (*Version, error) {
	ctx, version := r.Context, r.Version
	if m.opts.Mode == OnDemand && !m.hasPlan(r.Model) {
		m.refresh(ctx, r.Model)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.refuses(r) {
		return nil, errClosed(r.Model)
	}
	e, err := m.modelNamed(namespaceOf(r), r.Model)
	if err != nil {
		return nil, err
	}
	e.waiters++
	defer func() { e.waiters-- }()
	if r.Origin != nil && r.Origin.HoldsMemory {
		defer e.urge()()
	}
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
	if e.plan != nil && e.plan.terms.scratch {
		return m.apply(e, e.plan)
	}
	f, err := m.relocate(e.id)
	if err != nil {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.withdraw(e)
		return err
	}

	last := e.lastFailure
	if last.err == nil || time.Since(last.at) > retryFailureAfter || last.files != f.stamp() {
		p, err := m.replan(e, f, e.standing())
		if err == nil && p.beingWritten(e) {
			return m.fallBack(e, p, m.noteFailure(e, infer.Latest, errors.New("its files are still being written; retry when the copy has ended")))
		}
		if err == nil {
			if err = m.apply(e, p); err == nil {
				return nil
			}
		}
		e.log.Error("failed to wake", "error", err)
		last = failure{files: f.stamp(), at: time.Now(), plan: p, err: err}
		e.lastFailure = last
	}
	return m.fallBack(e, last.plan, last.err)
}

// beingWritten looks only at versions that have not loaded from the same files before.
func (p *plan) beingWritten(e *model) bool {
	return slices.ContainsFunc(p.wanted, func(number int64) bool {
		prior := e.offerOf(number)
		return (prior == nil || prior.key != p.keyOf(number)) && repository.BeingWritten(p.versionDir(number))
	})
}

// fallBack wakes the last plan that loaded, unless that is the one that failed, which may be nil.
func (m *Manager) fallBack(e *model, failed *plan, cause error) error {
	old := e.proven
	if old == nil || failed != nil && slices.Equal(failed.wanted, old.wanted) && failed.whole == old.whole || m.apply(e, old) != nil {
		return cause
	}
	_ = m.noteFailure(e, infer.Latest, cause) // keeps the reason in the index
	return nil
}
