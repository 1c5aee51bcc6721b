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
			return errors.Join(e.logFailure(err), upload.Revert())
		}
		return nil
	})
	return version, err
}

func (m *Manager) loadPushed(e *model, f folder, version int64) error {
	p, err := m.replan(e, f, terms{config: e.standing().config})
	if err != nil {
		return err
	}
	if !slices.Contains(p.wanted, version) {
		return infer.Invalidf("the version_policy of model %s would serve %v and not version %d; change it, or push another number",
			e.id, p.wanted, version)
	}
	return m.apply(e, p)
}
