package lifecycle

import (
	"context"
	"slices"

	"neso/internal/config"
	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/repository"
)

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
			return infer.Invalidf("model %s is not loaded, so there is nothing to roll back; load it first", e.id)
		}
		onDisk, err := e.plan.folder.versions()
		if err != nil {
			return err
		}
		if version, err = rollbackTarget(e.id, onDisk, e.offers[len(e.offers)-1].Number, version); err != nil {
			return err
		}
		asked := e.plan.terms
		asked.rollback = newRollback(version, e.plan.folder, onDisk)
		return e.logFailure(m.load(e, e.plan.folder, asked))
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
		return 0, infer.Invalidf("model %s has no version below %d to roll back to; its folder has %v", model, serving, onDisk)
	}
	return onDisk[below-1], nil
}

// A rollback hides the versions above one, until a new one arrives.
type rollback struct {
	to int64
	// known has the versions on disk at the time, with the editions of those that are hidden.
	known map[int64]repository.Stamp
}

func newRollback(to int64, f folder, onDisk []int64) *rollback {
	r := &rollback{to: to, known: map[int64]repository.Stamp{}}
	for _, version := range onDisk {
		r.known[version] = r.edition(f, version)
	}
	return r
}

func (r *rollback) edition(f folder, version int64) (edition repository.Stamp) {
	if version > r.to {
		edition = f.edition(version)
	}
	return edition
}

// holds reports whether no version is new. One that was replaced under its old number is.
func (r *rollback) holds(f folder, onDisk []int64) bool {
	return r != nil && slices.Contains(onDisk, r.to) && !slices.ContainsFunc(onDisk, func(version int64) bool {
		edition, known := r.known[version]
		return !known || edition != r.edition(f, version)
	})
}

// wantedVersions applies a policy as if no version above a rollback's existed.
// That one is wanted whatever the policy says.
func wantedVersions(policy *pb.ModelVersionPolicy, onDisk []int64, held *rollback) ([]int64, error) {
	if held == nil {
		return config.WantedVersions(policy, onDisk)
	}
	wanted, _ := config.WantedVersions(policy, onDisk[:slices.Index(onDisk, held.to)+1]) // it may select none
	return slices.Compact(append(wanted, held.to)), nil
}
