package lifecycle

import (
	"context"
	"errors"
	"slices"

	"neso/internal/infer"
	"neso/internal/repository"
)

// Load makes a model serve what its folder holds, or what the override does. It
// ends a rollback, and any earlier override.
func (m *Manager) Load(ctx context.Context, name string, override infer.Override) error {
	if err := m.checkExplicit(); err != nil {
		return err
	}
	asked := terms{config: override.Config, scratch: len(override.Files) > 0}
	if asked.scratch {
		return m.loadFiles(ctx, name, asked, override.Files)
	}
	if err := m.relist(ctx, name); err != nil {
		return err
	}
	folders, err := m.locate(name)
	for _, f := range folders {
		err = errors.Join(err, m.change(ctx, f.id, func(e *model) error { return e.logFailure(m.load(e, f, asked)) }))
	}
	return err
}

// loadFiles writes a load call's files outside the repositories, and loads them.
func (m *Manager) loadFiles(ctx context.Context, name string, asked terms, files map[string][]byte) error {
	if asked.config == "" {
		return infer.Invalidf("model %s: a load with files also needs the parameter 'config'; '{}' has it completed from the files", infer.Quote(name))
	}
	home, err := m.home(name)
	if err != nil {
		return err
	}
	source, err := repository.WriteScratch(name, files)
	if err != nil {
		return err
	}
	f := folder{Model: source, id: home.id}
	err = m.change(ctx, f.id, func(e *model) error { return e.logFailure(m.load(e, f, asked)) })
	if err != nil {
		removeScratch(f)
	}
	return err
}

// Unload stops new requests to a model, and returns before it has drained. In
// OnDemand it puts the model to sleep, and returns once its memory is free. With
// dependents, the members that were loaded only for this ensemble go too, once it
// has drained.
func (m *Manager) Unload(ctx context.Context, name string, dependents bool) error {
	return m.unloadNamed(ctx, name, dependents, true)
}

func (m *Manager) unloadNamed(ctx context.Context, name string, dependents, wait bool) error {
	if err := m.checkExplicit(); err != nil {
		return err
	}
	// An attachment's models go only with it, or it would be listed and not answer.
	if err := m.checkNotAttached(name); err != nil {
		return err
	}
	m.mu.RLock()
	doomed := slices.DeleteFunc(slices.Clone(m.models[name]), func(e *model) bool { return e.id.private })
	m.mu.RUnlock()
	for i := 0; i < len(doomed); i++ {
		var members []*model
		var awaited []<-chan struct{}
		err := m.change(ctx, doomed[i].id, func(e *model) error {
			m.mu.Lock()
			defer m.mu.Unlock()
			if dependents {
				members = m.members(e)
			}
			if asleep := m.unload(e); asleep != nil {
				awaited = append(awaited, asleep)
			} else if len(members) > 0 {
				// The requests that an ensemble has accepted still need its members.
				for _, v := range e.draining {
					awaited = append(awaited, v.unheld)
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
		for ; wait && len(awaited) > 0; awaited = awaited[1:] {
			select {
			case <-awaited[0]:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		m.mu.RLock()
		doomed = append(doomed, m.orphans(members)...)
		m.mu.RUnlock()
	}
	return nil
}

// unload needs the model's turn and the manager's lock. If it puts the model to
// sleep, it says when that is done.
func (m *Manager) unload(e *model) (asleep <-chan struct{}) {
	if m.opts.Mode != OnDemand {
		e.log.Info("unloading")
		if m.withdraw(e); m.opts.Mode == Explicit {
			e.proven = nil
		}
		return nil
	}
	for _, v := range e.draining {
		v.evicted = false
	}
	drain := m.closeParked(func(p *parking) bool { return p.model == e })
	if e.awake() { // and so had nothing parked
		m.counters.evicted(e.id.name, evictedByCall)
		drain = m.takeOut(e, e.offers)
	}
	if drain == nil {
		return nil
	}
	drained := make(chan struct{})
	m.tasks.Go(func() {
		drain()
		close(drained)
	})
	return drained
}

// logFailure passes on a load's outcome. A failure that says nothing of its kind is
// the model's fault, and not the server's.
func (e *model) logFailure(err error) error {
	if err == nil {
		return nil
	}
	e.log.Error("failed to load", "error", err)
	if infer.CodeOf(err) == infer.Internal {
		return infer.Invalidf("%w", err)
	}
	return err
}

func (m *Manager) checkExplicit() error {
	if m.opts.Mode == Explicit || m.opts.Mode == OnDemand {
		return nil
	}
	return infer.Errorf(infer.Unavailable,
		"explicit model load / unload is not allowed if polling is enabled or model control is off: --model-control-mode is %s; use explicit or on-demand", m.opts.Mode)
}

func (m *Manager) checkControl() error {
	if m.opts.Mode != None {
		return nil
	}
	return infer.Errorf(infer.Unavailable, "models cannot be changed while --model-control-mode is none; use poll, explicit or on-demand")
}
