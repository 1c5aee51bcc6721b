package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"neso/internal/bucket"
	"neso/internal/infer"
	"neso/internal/mirror"
	"neso/internal/repository"
)

// A repository in a cloud store is known by its mirror's listing. A model's folder is
// filled as its plan is read, in its turn, and from then on it loads like any other.

// startStores takes each store's first listing.
func (m *Manager) startStores(ctx context.Context) error {
	var listings errgroup.Group
	for _, store := range m.opts.Stores {
		listings.Go(func() error { return store.Start(ctx) })
	}
	return listings.Wait()
}

// recheckOutage spaces out the listings of a store that is down, in the modes that do not poll.
const recheckOutage = 5 * time.Second

// followStores lets the stores' downloads be pruned and, in the modes that follow a repository, polls them.
// The other modes might never list one again, so they see an outage to its end.
func (m *Manager) followStores() {
	for _, store := range m.opts.Stores {
		store.WhenIdle = func(name string, remove func()) { m.whenIdle(m.folderOf(store.Place(name)).id, remove) }
		if m.opts.Mode != Poll && m.opts.Mode != OnDemand {
			m.background(func() {
				for m.pause(recheckOutage) {
					store.Recheck(m.life)
				}
			})
			continue
		}
		m.background(func() {
			for m.pause(cmp.Or(m.opts.PollInterval, defaultPollInterval)) {
				store.Poll(m.life)
				select {
				case m.listed <- struct{}{}:
				default:
				}
				store.Prune()
			}
		})
	}
}

// whenIdle acts in a model's turn, if that is free and nothing is loaded from its files.
func (m *Manager) whenIdle(which id, act func()) {
	e := m.register(which)
	select {
	case e.turn <- struct{}{}:
		defer e.turn.release()
	default:
		return
	}
	m.mu.RLock()
	// Only OnDemand reads the folder again at a wake.
	idle := len(e.draining) == 0 && e.waking == nil && (e.plan == nil || m.opts.Mode == OnDemand && !e.awake())
	m.mu.RUnlock()
	if idle {
		act()
	}
}

// refreshStores is for the index. In Poll, only the poller decides when a change is whole.
func (m *Manager) refreshStores() {
	if m.opts.Mode == Poll {
		return
	}
	for _, store := range m.opts.Stores {
		store.Refresh(m.life)
		store.Prune()
	}
}

// relist asks the stores what they have of a model now, for a load call. In an outage, one that
// is not loaded may come from the cache; for one that is, that would only feign an update.
func (m *Manager) relist(ctx context.Context, name string) error {
	if len(m.opts.Stores) == 0 || repository.CheckName(name) != nil {
		return nil
	}
	folders, _ := m.locate(name)
	if len(folders) > 0 && !slices.ContainsFunc(folders, func(f folder) bool { return f.store != nil }) {
		return nil
	}
	var failure error
	for _, store := range m.opts.Stores {
		err := store.RefreshModel(ctx, name)
		if _, listed := store.Find(name); err == nil {
			continue
		} else if !listed {
			failure = err
		} else if m.isAwake(name) || !errors.Is(err, bucket.ErrOutage) {
			return infer.Errorf(infer.Unavailable, "failed to load %s: %w", infer.Quote(name), err)
		}
	}
	if _, err := m.locate(name); err != nil && failure != nil {
		return infer.Errorf(infer.Unavailable, "failed to load %s: %w", infer.Quote(name), failure)
	}
	return nil
}

func (m *Manager) isAwake(name string) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return slices.ContainsFunc(m.models[name], (*model).awake)
}

// discover is locate, but looks for a model that was uploaded since the last listing.
func (m *Manager) discover(ctx context.Context, name string) ([]folder, error) {
	folders, err := m.locate(name)
	if len(m.opts.Stores) == 0 || infer.CodeOf(err) != infer.NotFound {
		return folders, err
	}
	for _, store := range m.opts.Stores {
		store.Discover(ctx, name)
	}
	return m.locate(name)
}

// fetchPlan is readPlan after the downloads that it needs. It runs in the model's turn.
func (m *Manager) fetchPlan(e *model, f folder, asked terms) (*plan, error) {
	if f.store == nil || f.conflict != nil {
		return readPlan(&m.opts, f, asked)
	}
	// These are in use, or what a failed load or a rollback returns to.
	var keep []int64
	if e.proven != nil {
		keep = slices.Clone(e.proven.wanted)
	}
	m.mu.RLock()
	for _, v := range e.draining {
		keep = append(keep, v.Number)
	}
	m.mu.RUnlock()
	outline := &plan{folder: f, terms: asked}
	if err := f.store.Fetch(m.life, f.Name, outline.chooser(&m.opts), keep); err != nil {
		return nil, err
	}
	p, err := readPlan(&m.opts, f, asked)
	if err != nil {
		return nil, f.store.Reword(err, f.Name)
	}
	return p, nil
}

// planToOffer downloads no more than a configuration, unless the model is pinned. The plan
// that it then gives is only for listing: it has no backend, and its draft is not resolved.
func (m *Manager) planToOffer(e *model, f folder) (*plan, error) {
	if f.store == nil || f.conflict != nil {
		return m.replan(e, f, e.standing())
	}
	seen := f.stamp()
	p := &plan{folder: f, terms: e.standing()}
	held, err := f.store.Outline(m.life, f.Name, p.chooser(&m.opts))
	if err == nil && (held || p.pinned && e.proven == nil || len(p.wanted) == 0) {
		return m.replan(e, f, e.standing())
	}
	e.lastFailure = failure{}
	m.mu.Lock()
	e.seen = seen
	m.mu.Unlock()
	if err != nil {
		return nil, m.noteFailure(e, infer.Latest, err)
	}
	return p, nil
}

// chooser fills in as much of a plan as its configuration alone decides.
func (p *plan) chooser(opts *Options) mirror.Chooser {
	return func(outline string, versions []int64) ([]int64, error) {
		if err := p.readDraft(opts, outline); err != nil {
			return nil, err
		}
		p.onDisk, p.pinned = versions, p.isPinned(opts)
		if len(versions) == 0 && len(p.steps()) > 0 {
			p.onDisk = []int64{1} // an ensemble's is an empty folder, which most uploads leave out
		}
		if len(p.onDisk) == 0 {
			return nil, nil // readPlan says how to lay out the files
		}
		err := p.chooseVersions()
		return p.wanted, err
	}
}
