package mirror

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"neso/internal/bucket"
	"neso/internal/infer"
	"neso/internal/repository"
)

const (
	// settle is how long a model must stay as it is before a poll takes it for whole.
	settle = time.Second
	// briefly bounds the wait of a caller who can do with the last listing.
	briefly = 2 * time.Second
	// discoveriesPerSecond bounds what clients can make the store do by asking for unknown models.
	discoveriesPerSecond = 10
)

// Start takes the first listing. In an outage it makes do with what the cache has, if that is anything.
func (m *Mirror) Start(ctx context.Context) error {
	// Not in Open: after a long run and a crash, the slots of the process's other repositories look abandoned.
	removeAbandoned(m.cache)
	err := m.refresh(ctx)
	if err == nil {
		for _, name := range m.deleted() {
			m.remove(name)
		}
		return nil
	}
	if !errors.Is(err, bucket.ErrOutage) {
		return infer.Invalidf("%w", err)
	}
	recalled := m.recall()
	if len(recalled) == 0 {
		return infer.Errorf(infer.Unavailable, "%w; nothing of it has been downloaded before, so check its address and the network", err)
	}
	m.log.Warn("starting from earlier downloads, which may be out of date", "models", len(recalled))
	m.mu.Lock()
	defer m.mu.Unlock()
	m.listed = recalled
	return nil
}

// recall makes a listing of each model's last fetch, in whichever slot that was.
func (m *Mirror) recall() map[string]*model {
	recalled := map[string]*model{}
	used := map[string]time.Time{}
	for _, t := range m.everySlot() {
		for name, held := range t.all() {
			if len(held.Versions) == 0 || held.used.Before(used[name]) {
				continue
			}
			var files []bucket.Object
			for key, file := range held.Files {
				if isNeededBy(held.Versions)(key) {
					files = append(files, file.object(key))
				}
			}
			recalled[name], used[name] = newModel(name, files, held.Versions, time.Time{}), held.used
		}
	}
	return recalled
}

// A listing is of the whole repository, or of one model.
type listing struct {
	began   time.Time
	models  map[string]*model
	skipped []repository.Skipped
}

// setDown records the outcome of a listing, and logs a change.
func (m *Mirror) setDown(err error) {
	m.mu.Lock()
	was := m.down
	m.down = err
	m.mu.Unlock()
	if was == nil && err != nil {
		m.log.Warn("the store cannot be read, so models stay as they are", "error", err)
	} else if was != nil && err == nil {
		m.log.Info("the store can be read again")
	}
}

func (m *Mirror) list(ctx context.Context, prefix string) (l listing, err error) {
	l.began = time.Now()
	objects, err := m.bucket.List(ctx, prefix)
	if ctx.Err() != nil {
		return l, ctx.Err()
	}
	// A client may have made the name up, and stores refuse some, such as a file's in Azure's hierarchical namespace.
	if prefix == "" || !bucket.IsBadRequest(err) {
		m.setDown(err)
	}
	if err != nil {
		return l, err
	}
	l.models, l.skipped = sortOut(objects, l.began)
	for i := range l.skipped {
		l.skipped[i].Path = m.URL() + "/" + l.skipped[i].Path
	}
	if prefix == "" && isModelItself(objects, l.models) {
		return l, fmt.Errorf("model repository %s is itself a model's folder; give the folder that holds it", m.URL())
	}
	return l, nil
}

// adopt takes what a listing says of the named models, unless a later one has spoken. m.mu must be held.
func (m *Mirror) adopt(l listing, names ...string) {
	for _, name := range names {
		switch known := m.listed[name]; {
		case known != nil && known.asOf.After(l.began):
		case l.models[name] == nil:
			delete(m.listed, name)
		default:
			m.listed[name] = l.models[name]
		}
	}
}

// differing names the models that are not the same in two listings.
func differing(a, b map[string]*model) (names []string) {
	for name, was := range a {
		if b[name] == nil || b[name].stamp != was.stamp {
			names = append(names, name)
		}
	}
	for name := range b {
		if a[name] == nil {
			names = append(names, name)
		}
	}
	return names
}

// refresh takes note only of models that came or went. One that changed may be halfway
// through an upload, so it waits for Poll or RefreshModel.
func (m *Mirror) refresh(ctx context.Context) error {
	l, err := m.list(ctx, "")
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.refreshed = time.Now(); err == nil {
		stays := func(name string) bool { return m.listed[name] != nil && l.models[name] != nil }
		m.adopt(l, slices.DeleteFunc(differing(m.listed, l.models), stays)...)
		m.skipped = l.skipped
	}
	return err
}

// Refresh looks for new and deleted models, at most once a second. It waits only briefly, and in an
// outage not at all; the listing goes on for as long as ctx does.
func (m *Mirror) Refresh(ctx context.Context) {
	m.mu.Lock()
	fresh, down := time.Since(m.refreshed) < time.Second, m.down != nil
	m.mu.Unlock()
	if fresh {
		return
	}
	if done := m.refreshes.DoChan("", func() (any, error) { return nil, m.refresh(ctx) }); !down {
		select {
		case <-done:
		case <-time.After(briefly):
		}
	}
}

// Recheck lists the repository if the last listing failed, only to learn whether the outage is over.
func (m *Mirror) Recheck(ctx context.Context) {
	m.mu.Lock()
	down := m.down != nil
	m.mu.Unlock()
	if down {
		_, _ = m.list(ctx, "") // which records the outcome
	}
}

// RefreshModel lists one model anew.
func (m *Mirror) RefreshModel(ctx context.Context, name string) error {
	l, err := m.list(ctx, name+"/")
	if err != nil {
		return infer.Errorf(infer.Unavailable, "%w", err)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.adopt(l, name)
	return nil
}

// Discover is RefreshModel for a name that a client has made up, for all that is known.
func (m *Mirror) Discover(ctx context.Context, name string) {
	m.mu.Lock()
	if time.Since(m.discoveriesBegan) > time.Second {
		m.discoveries, m.discoveriesBegan = 0, time.Now()
	}
	m.discoveries++
	allowed := m.discoveries <= discoveriesPerSecond && m.down == nil
	m.mu.Unlock()
	if allowed {
		ctx, cancel := context.WithTimeout(ctx, briefly)
		defer cancel()
		_ = m.RefreshModel(ctx, name) // the model then stays unknown
	}
}

// Poll takes a new listing of the models that have stopped changing, so that an upload of
// several files is not loaded halfway. It gives those whose download failed a new stamp.
func (m *Mirror) Poll(ctx context.Context) {
	first, err := m.list(ctx, "")
	if err != nil {
		return // it has been logged
	}
	m.mu.Lock()
	changed := differing(m.listed, first.models)
	for name := range m.failed {
		m.retries[name]++
	}
	clear(m.failed)
	m.mu.Unlock()
	if len(changed) == 0 {
		return
	}
	select {
	case <-time.After(settle):
	case <-ctx.Done():
	}
	second, err := m.list(ctx, "")
	if err != nil {
		return
	}
	moving := differing(first.models, second.models)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.adopt(second, slices.DeleteFunc(changed, func(name string) bool { return slices.Contains(moving, name) })...)
	m.skipped = second.skipped
}

// The rest reads the last listing.

// Scan is repository.Scan.
func (m *Mirror) Scan() (models []repository.Model, skipped []repository.Skipped) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(m.listed)) {
		models = append(models, m.Place(name))
	}
	return models, m.skipped
}

// Find is repository.Find.
func (m *Mirror) Find(name string) (repository.Model, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.Place(name), m.listed[name] != nil
}

// modelNamed returns an empty one for a name that is not listed.
func (m *Mirror) modelNamed(name string) (_ *model, listed bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if known := m.listed[name]; known != nil {
		return known, true
	}
	return &model{name: name}, false
}

// Versions lists a model's versions in ascending order, fetched or not.
func (m *Mirror) Versions(name string) []int64 {
	listed, _ := m.modelNamed(name)
	return slices.Clone(listed.versions)
}

// Stamp changes when there is reason to fetch a model again.
func (m *Mirror) Stamp(name string) repository.Stamp {
	listed, _ := m.modelNamed(name)
	m.mu.Lock()
	defer m.mu.Unlock()
	return sha256.Sum256(fmt.Append(nil, listed.stamp, m.retries[name]))
}

// Edition covers the files of one version.
func (m *Mirror) Edition(name string, version int64) repository.Stamp {
	listed, _ := m.modelNamed(name)
	return stampOf(nil, listed.pick(func(key string) bool {
		its, ok := repository.VersionOf(key)
		return ok && its == version
	}))
}
