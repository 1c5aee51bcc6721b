package lifecycle

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"neso/internal/config"
	"neso/internal/infer"
	"neso/internal/memory"
	"neso/internal/pb"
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
		return infer.Errorf(infer.InvalidArgument, "model %s: a load from a folder needs --model-control-mode=explicit, and the mode is %s", infer.Quote(name), m.opts.Mode)
	}
	if err := repository.CheckName(name); err != nil {
		return err
	}
	folders, err := m.readAttachment(name, dir, prefer)
	if err != nil {
		return infer.Errorf(infer.InvalidArgument, "failed to load %s: %w", infer.Quote(name), err)
	}
	a := &attachment{dir: dir, folders: folders, settled: make(chan struct{})}
	if err := m.claim(name, a); err != nil {
		return err
	}
	// The private ones come first, as the other may call them while it loads.
	for _, f := range slices.Backward(folders) {
		if err := m.change(m.life, f.id, func(e *model) error { return e.report(m.loadIfItFits(e, f)) }); err != nil {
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
	p, err := m.replan(e, f, request{})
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
		return infer.Errorf(infer.InvalidArgument, "model %s is served from outside the repositories; unload it by the port that loaded it", infer.Quote(name))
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

func (m *Manager) readAttachment(name, dir, prefer string) ([]folder, error) {
	found := []repository.Model{{Dir: dir, Repository: dir}}
	if !isModelFolder(dir) {
		var err error
		if found, _, err = repository.Scan(dir); err != nil {
			return nil, err
		}
	}
	configs := map[string]*pb.ModelConfig{}
	for _, source := range found {
		draft, err := config.Load(source.Dir, m.opts.ConfigName)
		if err != nil {
			return nil, err
		}
		configs[source.Name] = draft.Config()
	}
	front := outermost(configs)
	if prefer != "" && configs[prefer] != nil {
		front = []string{prefer}
	}
	switch {
	case len(found) == 0:
		return nil, fmt.Errorf("%s holds no model; expected 1/model.onnx or the like, in it or in a folder of it", infer.Quote(dir))
	case len(front) != 1:
		return nil, fmt.Errorf("%s has the models %s, and no one ensemble over them; keep one, or name the one that answers with --default-model",
			infer.Quote(dir), strings.Join(slices.Sorted(maps.Keys(configs)), ", "))
	case configs[name] != nil && name != front[0]:
		return nil, fmt.Errorf("that is the name of a model that %s calls; load it under another", infer.Quote(front[0]))
	}
	folders := make([]folder, 1, len(found))
	for _, source := range found {
		if source.Name == front[0] {
			source.Name = name
			folders[0] = folder{Model: source, id: id{namespace: name, name: name}, renamed: true}
		} else {
			folders = append(folders, folder{Model: source, id: id{namespace: name, name: source.Name, private: true}})
		}
	}
	return folders, nil
}

// isModelFolder tells a model from a repository whose models have numbers for names.
func isModelFolder(dir string) bool {
	if _, _, err := repository.Versions(dir); err != nil {
		_, err := os.Stat(filepath.Join(dir, repository.ConfigFile))
		return err == nil
	}
	_, _, err := repository.Scan(dir)
	return err != nil
}

// Outermost lists the models on offer that could stand for the whole server.
func (m *Manager) Outermost() []string {
	m.mu.RLock()
	defer m.mu.RUnlock()
	configs := map[string]*pb.ModelConfig{}
	for e := range m.all() {
		if e.plan != nil {
			configs[e.id.name] = e.plan.draft.Config()
		}
	}
	return outermost(configs)
}

// outermost lists the ensembles that are no other's member or, if there are none, every model.
func outermost(configs map[string]*pb.ModelConfig) []string {
	isMember := map[string]bool{}
	for _, cfg := range configs {
		for _, step := range cfg.GetEnsembleScheduling().GetStep() {
			isMember[step.GetModelName()] = true
		}
	}
	names := slices.Sorted(maps.Keys(configs))
	if len(isMember) == 0 {
		return names
	}
	return slices.DeleteFunc(names, func(name string) bool { return isMember[name] || configs[name].GetEnsembleScheduling() == nil })
}
