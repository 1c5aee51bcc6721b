package snapshotted

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"neso/internal/backend"
	"neso/internal/snapshot"
)

// parkable keeps a wrapped model a backend.Parker, which its description says if it is.
type parkable struct{ backend.Model }

func (p parkable) Park(ctx context.Context) error   { return p.Model.(backend.Parker).Park(ctx) }
func (p parkable) Resume(ctx context.Context) error { return p.Model.(backend.Parker).Resume(ctx) }

// A model is open from a snapshot, and holds its entry.
type model struct {
	parkable
	owner *Backend
	spec  backend.Spec
	src   *snapshot.Source
	entry *snapshot.Entry
	unfit sync.Once
}

// openEntry takes over the entry, unless it fails. With snapshot.ErrDamaged it has set it aside.
func (b *Backend) openEntry(ctx context.Context, spec backend.Spec, src *snapshot.Source, entry *snapshot.Entry) (backend.Model, error) {
	log := spec.Log
	spec.SnapshotIntact = func(ctx context.Context) bool { return b.cache.intact(ctx, log, entry) }
	spec.SourceChanged = src.Changed
	m, err := b.inner.OpenSnapshot(ctx, spec, entry.Dir())
	// The files were checked before, but may have changed while they were being opened.
	switch intact := spec.SnapshotIntact(ctx); {
	case !intact && err == nil:
		return nil, errors.Join(snapshot.ErrDamaged, m.Close())
	case !intact:
		return nil, snapshot.ErrDamaged
	case err != nil:
		return nil, err
	}
	return b.track(m, spec, src, entry), nil
}

// intact is for an entry that is held.
func (c *Cache) intact(ctx context.Context, log *slog.Logger, entry *snapshot.Entry) bool {
	if err := entry.Recheck(ctx); errors.Is(err, snapshot.ErrDamaged) {
		c.condemn(log, entry, err)
	}
	return !entry.IsSetAside()
}

// condemn sets an entry aside, and has its users reopened. Several may find the same damage.
func (c *Cache) condemn(log *slog.Logger, entry *snapshot.Entry, damage error) {
	if entry.SetAside() {
		c.reportDamage(log, damage)
	}
	c.evacuate(entry.ID())
}

func (b *Backend) track(inner backend.Model, spec backend.Spec, src *snapshot.Source, entry *snapshot.Entry) *model {
	c, id := b.cache, entry.ID()
	m := &model{parkable: parkable{inner}, owner: b, spec: spec, src: src, entry: entry}
	entry.Touch()
	c.mu.Lock()
	if c.users[id] == nil {
		c.users[id] = map[*model]bool{}
	}
	c.users[id][m] = true
	if c.recheck == nil {
		c.recheck = time.AfterFunc(recheckEvery, c.recheckOpen)
	}
	c.mu.Unlock()
	if entry.IsSetAside() {
		c.evacuate(id) // the damage was found while this model was opening
	} else if len(entry.Unverified()) > 0 {
		c.checks.add(c.pace.beforeCheck(entry.Size()), id, m.verify)
	}
	return m
}

// Close implements backend.Model.
func (m *model) Close() error {
	c, id := m.owner.cache, m.entry.ID()
	c.mu.Lock()
	if delete(c.users[id], m); len(c.users[id]) == 0 {
		delete(c.users, id)
	}
	c.mu.Unlock()
	err := m.Model.Close()
	m.entry.Touch()
	m.entry.Release()
	return err
}

// verify runs even if the model has been closed, or one that only ever wakes for a
// moment would never be checked.
func (m *model) verify(ctx context.Context, helper *child) {
	c := m.owner.cache
	entry, err := c.store.Find(ctx, m.src) // a hold of its own
	if err == nil {
		defer entry.Release()
	}
	if (err != nil || entry.ID() != m.entry.ID()) && len(c.usersOf(m.entry.ID())) == 0 {
		return
	}
	// The child does the reading. A thread of the server at idle priority could be
	// starved while the garbage collector waits for it, and stall every request.
	_, err = helper.do(ctx, job{Verify: &verifyJob{m.entry.Dir(), m.entry.Unverified()}}, c.pace.limit(m.entry.Size()))
	switch {
	case err == nil:
		m.entry.MarkVerified()
		m.spec.Log.Debug("verified a snapshot")
	case errors.Is(err, snapshot.ErrDamaged):
		c.condemn(m.spec.Log, m.entry, err)
		m.owner.queueBuild(m.spec, m.src)
	case ctx.Err() == nil:
		m.spec.Log.Warn("could not verify a snapshot; run 'neso snapshot verify'", "error", err)
	}
}

// recheckEvery is how soon a server acts on what 'neso snapshot verify' or another server has found.
const recheckEvery = 2 * time.Second

// recheckOpen runs for as long as any model is open from a snapshot.
func (c *Cache) recheckOpen() {
	c.mu.Lock()
	ids := slices.Collect(maps.Keys(c.users))
	c.mu.Unlock()
	for _, id := range ids {
		users := c.usersOf(id)
		if len(users) == 0 {
			continue
		}
		if users[0].entry.IsSetAside() {
			c.evacuate(id) // the store itself does that to one that a load finds damaged
			continue
		}
		// One that has been closed meanwhile may rightly have been pruned.
		if err := users[0].entry.Recheck(context.Background()); errors.Is(err, snapshot.ErrDamaged) && len(c.usersOf(id)) > 0 {
			c.condemn(users[0].spec.Log, users[0].entry, err)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.users) == 0 {
		c.recheck = nil
	} else {
		c.recheck.Reset(recheckEvery)
	}
}

func (c *Cache) usersOf(id string) []*model {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Keys(c.users[id]))
}

// evacuate has the server reopen every model that uses an entry.
func (c *Cache) evacuate(id string) {
	for _, m := range c.usersOf(id) {
		if m.spec.Unfit != nil {
			m.unfit.Do(m.spec.Unfit)
		}
	}
}
