package lifecycle

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"neso/internal/infer"
	"neso/internal/memory"
	"neso/internal/repository"
)

// An attachment is a folder outside the repositories that serves under a name of the
// caller's. That name is also the namespace of its models.
type attachment struct {
	dir string
	// folders begins with the model that answers. The rest are private to the attachment.
	folders []folder
	// serving is under the manager's lock. Without it the attachment is on its way in or
	// out, and settled closes when that is over.
	serving bool
	settled chan struct{}
}

// Attach serves the model in dir under name, or leaves nothing behind. dir is a model's
// folder, or holds some: then the one called prefer answers, or else the one that the others serve.
func (m *Manager) Attach(name, dir, prefer string) error {
	if m.opts.Mode != Explicit {
		return infer.Invalidf("model %s: a load from a folder needs --model-control-mode=explicit, and the mode is %s", infer.Quote(name), m.opts.Mode)
	}
	if err := repository.CheckName(name); err != nil {
		return err
	}
	folders, err := m.readAttachment(name, dir, prefer)
	if err != nil {
		return infer.Invalidf("failed to load %s: %w", infer.Quote(name), err)
	}
	a := &attachment{dir: dir, folders: folders, settled: make(chan struct{})}
	if err := m.claim(name, a); err != nil {
		return err
	}
	// The private ones come first, as the other may call them while it loads.
	for _, f := range slices.Backward(folders) {
		if err := m.change(m.life, f.id, func(e *model) error { return e.logFailure(m.loadIfItFits(e, f)) }); err != nil {
			m.remove(name, a)
			if f.id.private {
				return fmt.Errorf("model %s: %w", infer.Quote(name), err)
			}
			return err
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	a.serving = true
	close(a.settled)
	return nil
}

// claim waits for a change that is under way, so that "already loaded" means that it serves.
func (m *Manager) claim(name string, a *attachment) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	isLoaded := func(e *model) bool { return !e.id.private && e.plan != nil }
	if m.settledAttachment(name) != nil || slices.ContainsFunc(m.models[name], isLoaded) {
		return infer.Errorf(infer.AlreadyExists, "model %s is already loaded; unload it first, or choose another name", infer.Quote(name))
	}
	if m.attachments == nil {
		m.attachments = map[string]*attachment{}
	}
	m.attachments[name] = a
	return nil
}

// settledAttachment needs the manager's lock, which it lets go of while it waits.
func (m *Manager) settledAttachment(name string) *attachment {
	for {
		a := m.attachments[name]
		if a == nil || a.serving {
			return a
		}
		settled := a.settled
		m.mu.Unlock()
		<-settled
		m.mu.Lock()
	}
}

// loadIfItFits refuses what the kernel would kill a process for, as the caller can make room.
func (m *Manager) loadIfItFits(e *model, f folder) error {
	p, err := m.replan(e, f, terms{})
	if err != nil {
		return err
	}
	// Small models add up, and the guard does not look at a small size.
	if err := memory.Process.Check(max(m.estimate(e, p, nil), memory.Large)); err != nil {
		return infer.Errorf(infer.Unavailable, "failed to load %s: %w; unload other models, or give the server more memory", e.id, err)
	}
	m.logSkipped(p.skipped)
	return m.apply(e, p)
}

// Detach undoes Attach. It returns once the accepted requests have ended and the memory is free.
func (m *Manager) Detach(name string) error {
	m.mu.Lock()
	a := m.settledAttachment(name)
	if a != nil {
		a.serving, a.settled = false, make(chan struct{})
	}
	m.mu.Unlock()
	if a == nil {
		return errNotAttached(name)
	}
	m.remove(name, a)
	return nil
}

// remove forgets the models too, since a server may see any number of them come and go.
func (m *Manager) remove(name string, a *attachment) {
	// In order: the first one's accepted requests may still need the others.
	for _, f := range a.folders {
		// It fails only after Close, which unloads the model itself.
		_ = m.change(m.life, f.id, func(e *model) error {
			m.mu.Lock()
			defer m.mu.Unlock()
			for m.unload(e); e.unloading(); m.mu.Lock() {
				m.mu.Unlock()
				time.Sleep(recheckRoom)
			}
			m.models[f.Name] = slices.DeleteFunc(slices.Clone(m.models[f.Name]), func(other *model) bool { return other == e })
			if len(m.models[f.Name]) == 0 {
				delete(m.models, f.Name)
			}
			return nil
		})
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.attachments, name)
	close(a.settled)
}

// unloading needs the manager's lock.
func (e *model) unloading() bool {
	return len(e.draining) > 0 || slices.ContainsFunc(slices.Collect(maps.Values(e.notes)), func(note Status) bool { return note.State == Unloading })
}

// Attached returns the folder that serves under name.
func (m *Manager) Attached(name string) (string, error) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if a := m.attachments[name]; a != nil && a.serving {
		return a.dir, nil
	}
	return "", errNotAttached(name)
}

// Attachments is Attached for every name.
func (m *Manager) Attachments() map[string]string {
	m.mu.RLock()
	defer m.mu.RUnlock()
	dirs := map[string]string{}
	for name, a := range m.attachments {
		if a.serving {
			dirs[name] = a.dir
		}
	}
	return dirs
}

func errNotAttached(name string) error {
	return infer.Errorf(infer.NotFound, "model %s is not loaded; load it first", infer.Quote(name))
}

// withoutHidden drops other attachments' private models, and the repositories' if an attachment
// has their name. It needs the manager's lock.
func (m *Manager) withoutHidden(sameName []*model, namespace, name string) []*model {
	attached := m.attachments[name] != nil
	hidden := func(e *model) bool {
		if e.id.private {
			return e.id.namespace != namespace
		}
		return attached && e.id.namespace != name
	}
	if !slices.ContainsFunc(sameName, hidden) {
		return sameName
	}
	return slices.DeleteFunc(slices.Clone(sameName), hidden)
}

// checkNotAttached keeps the repositories' calls off a name that an attachment has.
func (m *Manager) checkNotAttached(name string) error {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if m.attachments[name] != nil {
		return infer.Invalidf("model %s is served from outside the repositories; unload it by the port that loaded it", infer.Quote(name))
	}
	return nil
}

// attachedFolder finds a model of the attachment that has this namespace. It reports
// false if there is no such attachment.
func (m *Manager) attachedFolder(namespace, name string) (_ folder, attached bool, _ error) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	a := m.attachments[namespace]
	if a == nil {
		return folder{}, false, nil
	}
	if at := slices.IndexFunc(a.folders, func(f folder) bool { return f.Name == name }); at >= 0 {
		return a.folders[at], true, nil
	}
	return folder{}, true, infer.Errorf(infer.NotFound, "there is no model %s in %s; add it there", infer.Quote(name), infer.Quote(a.dir))
}
