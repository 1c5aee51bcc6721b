package lifecycle

import (
	"context"
	"slices"

	"neso/internal/infer"
)

// A model that calls another holds memory, and while it loads a load slot and its
// turn too. This file keeps the other model from waiting for any of those.

// urge lets a model's loads pass the memory budget and the load slots until done
// is called. Both need the manager's lock.
func (e *model) urge() (done func()) {
	if e.urgers++; e.urgers == 1 {
		close(e.urgent)
	}
	return func() {
		if e.urgers--; e.urgers == 0 {
			e.urgent = make(chan struct{})
		}
	}
}

// enter takes a place in a semaphore for a model's load, or goes without if it is urged.
func (m *Manager) enter(s semaphore, e *model) (leave func(), err error) {
	m.mu.RLock()
	urgent := e.urgent
	m.mu.RUnlock()
	select {
	case s <- struct{}{}:
		return s.release, nil
	case <-urgent:
		return func() {}, nil
	case <-m.life.Done():
		return nil, m.life.Err()
	}
}

// dependOn notes that e's load waits for the named model until done is called. It
// fails if that model's load waits for e.
func (m *Manager) dependOn(e *model, name string) (done func(), err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	other, _ := m.modelNamed(e.id.namespace, name)
	if other == nil {
		return func() {}, nil
	}
	if other.waitsFor(e) {
		return nil, errCircle(e.id.name, name)
	}
	e.awaits = append(e.awaits, other)
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		at := slices.Index(e.awaits, other)
		e.awaits = slices.Delete(e.awaits, at, at+1)
	}, nil
}

func (e *model) waitsFor(other *model) bool {
	return e == other || slices.ContainsFunc(e.awaits, func(next *model) bool { return next.waitsFor(other) })
}

func errCircle(model, other string) error {
	return infer.Invalidf("model %s cannot use %s in order to load, as that in turn needs it; break the circle", infer.Quote(model), infer.Quote(other))
}

// A modelHost is the server as one model sees it.
type modelHost struct {
	infer.Host
	m      *Manager
	caller *model
}

// during runs a call that may wait for the named model's load or wake.
func (h modelHost) during(name string, awakeWillDo bool, call func() error) error {
	h.m.mu.RLock()
	other, _ := h.m.modelNamed(h.caller.id.namespace, name)
	partOfLoad := h.caller.changing && (!awakeWillDo || other == nil || !other.awake())
	h.m.mu.RUnlock()
	if partOfLoad {
		done, err := h.m.dependOn(h.caller, name)
		if err != nil {
			return err
		}
		defer done()
	}
	return call()
}

func (h modelHost) Submit(r *infer.Request) error {
	return h.during(r.Model, true, func() error { return submitOnLoan(h.Host, r) })
}

func (h modelHost) Infer(r *infer.Request) (response infer.Response, err error) {
	err = h.during(r.Model, true, func() error {
		defer lend(r)()
		response, err = h.Host.Infer(r)
		return err
	})
	return response, err
}

func (h modelHost) Load(ctx context.Context, name string, override infer.Override) error {
	if home, err := h.m.home(name); err == nil {
		e := h.m.register(home.id)
		h.m.mu.Lock()
		done := e.urge()
		h.m.mu.Unlock()
		defer func() {
			h.m.mu.Lock()
			defer h.m.mu.Unlock()
			done()
		}()
	}
	return h.during(name, false, func() error { return h.Host.Load(ctx, name, override) })
}

// Unload does not wait for a sleep, since the caller may be what keeps that model busy.
func (h modelHost) Unload(ctx context.Context, name string, dependents bool) error {
	return h.during(name, false, func() error { return h.m.unloadNamed(ctx, name, dependents, false) })
}
