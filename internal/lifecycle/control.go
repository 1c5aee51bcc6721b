package lifecycle

import (
	"context"
	"errors"
	"io"
	"maps"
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
	asked := request{config: override.Config, scratch: len(override.Files) > 0}
	if asked.scratch {
		return m.loadFiles(ctx, name, asked, override.Files)
	}
	if err := m.relist(ctx, name); err != nil {
		return err
	}
	folders, err := m.locate(name)
	for _, f := range folders {
		err = errors.Join(err, m.change(ctx, f.id, func(e *model) error { return e.report(m.load(e, f, asked)) }))
	}
	return err
}

// loadFiles writes a load call's files outside the repositories, and loads them.
func (m *Manager) loadFiles(ctx context.Context, name string, asked request, files map[string][]byte) error {
	if asked.config == "" {
		return infer.Errorf(infer.InvalidArgument, "model %s: a load with files also needs the parameter 'config'; '{}' has it completed from the files", infer.Quote(name))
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
	err = m.change(ctx, f.id, func(e *model) error { return e.report(m.load(e, f, asked)) })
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

// Rollback serves an earlier version as the latest, and changes no file. With
// infer.Latest it picks the highest below the one that serves. It holds until the
// next Load, or until a new version arrives.
func (m *Manager) Rollback(ctx context.Context, name string, version int64) (int64, error) {
	if err := m.checkControl(); err != nil {
		return 0, err
	}
	m.mu.RLock()
	known, err := m.modelNamed("", name)
	m.mu.RUnlock()
	if err != nil {
		return 0, err
	}
	err = m.change(ctx, known.id, func(e *model) (err error) {
		if e.plan == nil {
			return infer.Errorf(infer.InvalidArgument, "model %s is not loaded, so there is nothing to roll back; load it first", e.id)
		}
		onDisk, err := e.plan.folder.versions()
		if err != nil {
			return err
		}
		if version, err = rollbackTarget(e.id, onDisk, e.offers[len(e.offers)-1].Number, version); err != nil {
			return err
		}
		asked := e.plan.request
		asked.rollback = newRollback(version, e.plan.folder, onDisk)
		return e.report(m.load(e, e.plan.folder, asked))
	})
	return version, err
}

func rollbackTarget(model id, onDisk []int64, serving, asked int64) (int64, error) {
	if asked != infer.Latest {
		if !slices.Contains(onDisk, asked) {
			return 0, infer.Errorf(infer.NotFound, "model %s has no version %d; its folder has %v", model, asked, onDisk)
		}
		return asked, nil
	}
	below, _ := slices.BinarySearch(onDisk, serving)
	if below == 0 {
		return 0, infer.Errorf(infer.InvalidArgument, "model %s has no version below %d to roll back to; its folder has %v", model, serving, onDisk)
	}
	return onDisk[below-1], nil
}

// Push adds a version to a repository from a tar archive, and loads it. With
// infer.Latest it takes the next number. If the model does not load, the
// repository is left as it was.
func (m *Manager) Push(ctx context.Context, name string, version int64, archive io.Reader) (int64, error) {
	if err := m.checkControl(); err != nil {
		return 0, err
	}
	f, err := m.home(name)
	if err != nil {
		return 0, err
	}
	if f.store != nil {
		return 0, infer.Errorf(infer.Unsupported, "model %s: its repository is %s, and Neso does not write to cloud stores; upload the version there",
			infer.Quote(name), f.Repository)
	}
	if err := repository.CheckFree(f.Model, version); err != nil {
		return 0, err
	}
	upload, err := repository.Receive(f.Repository, name, archive)
	if err != nil {
		return 0, err
	}
	defer upload.Discard()
	err = m.change(ctx, f.id, func(e *model) (err error) {
		if version, err = upload.Commit(version); err != nil {
			return err
		}
		m.mu.RLock()
		notes := maps.Clone(e.notes)
		m.mu.RUnlock()
		if err := m.loadPushed(e, f, version); err != nil {
			// The version is gone again, so the index has only earlier failures to report.
			maps.DeleteFunc(notes, func(_ int64, note Status) bool { return !note.Failed })
			m.mu.Lock()
			e.clearFailures()
			maps.Copy(e.notes, notes)
			m.mu.Unlock()
			return errors.Join(e.report(err), upload.Revert())
		}
		return nil
	})
	return version, err
}

func (m *Manager) loadPushed(e *model, f folder, version int64) error {
	p, err := m.replan(e, f, request{config: e.standing().config})
	if err != nil {
		return err
	}
	if !slices.Contains(p.wanted, version) {
		return infer.Errorf(infer.InvalidArgument, "the version_policy of model %s would serve %v and not version %d; change it, or push another number",
			e.id, p.wanted, version)
	}
	return m.apply(e, p)
}

// home returns a model's folder or, if it has none, where it would go.
func (m *Manager) home(name string) (folder, error) {
	folders, err := m.locate(name)
	switch {
	case len(folders) > 1:
		return folder{}, errAmbiguous(name, len(folders))
	case len(folders) == 1:
		return folders[0], folders[0].conflict
	case infer.CodeOf(err) == infer.NotFound && len(m.opts.Repositories) > 0:
		firstLocal := slices.IndexFunc(m.opts.Repositories, func(root string) bool { return m.opts.Stores[root] == nil })
		return m.folderOf(repository.Place(m.opts.Repositories[max(firstLocal, 0)], name)), nil
	default:
		return folder{}, err
	}
}

// report logs a load's failure. One that says nothing of its kind is the model's
// fault, and not the server's.
func (e *model) report(err error) error {
	if err == nil {
		return nil
	}
	e.log.Error("failed to load", "error", err)
	if infer.CodeOf(err) == infer.Internal {
		return infer.Errorf(infer.InvalidArgument, "%w", err)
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
