package snapshotted

import (
	"context"
	"maps"
	"slices"

	"neso/internal/backend"
	"neso/internal/snapshot"
)

// A sourceModel maps the user's own files, until they have a snapshot.
type sourceModel struct {
	parkable
	cache *Cache
	spec  backend.Spec
	stamp snapshot.Stamp
}

func (c *Cache) trackSource(inner backend.Model, spec backend.Spec, src *snapshot.Source) *sourceModel {
	m := &sourceModel{parkable{inner}, c, spec, src.Stamp}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.onSource[m] = true
	return m
}

// Close implements backend.Model.
func (m *sourceModel) Close() error {
	m.cache.mu.Lock()
	delete(m.cache.onSource, m)
	m.cache.mu.Unlock()
	return m.Model.Close()
}

// leaveSource has the server reopen the models that map src, whose snapshot is built.
func (c *Cache) leaveSource(ctx context.Context, src *snapshot.Source) {
	c.mu.Lock()
	models := slices.Collect(maps.Keys(c.onSource))
	c.mu.Unlock()
	models = slices.DeleteFunc(models, func(m *sourceModel) bool { return m.stamp != src.Stamp || m.spec.Unfit == nil })
	if len(models) == 0 || src.Changed() {
		return
	}
	entry, err := c.store.Find(ctx, src)
	if err != nil {
		return // they would only open the source again, and queue another build
	}
	entry.Release()
	for _, m := range models {
		m.spec.Log.Info("moving from its own files to its snapshot")
		if m.spec.Outdone != nil && m.Describe().Language != nil {
			m.spec.Outdone()
		} else {
			m.spec.Unfit()
		}
	}
}
