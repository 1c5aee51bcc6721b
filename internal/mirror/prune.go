package mirror

import (
	"maps"
	"os"
	"slices"
	"time"
)

// usage is a model's, with what an unfinished fetch has left.
type usage struct {
	bytes int64
	used  time.Time
}

// Prune removes the files of idle models that the store no longer has.
func (m *Mirror) Prune() {
	for _, name := range m.deleted() {
		m.removeIfIdle(name)
	}
}

// deleted names the models that have something in the slot, and are not listed.
func (m *Mirror) deleted() (names []string) {
	for _, dir := range []string{m.outlines.files, m.models.files} {
		entries, _ := os.ReadDir(dir) // there may be none
		for _, entry := range entries {
			if _, listed := m.modelNamed(entry.Name()); !listed && !slices.Contains(names, entry.Name()) {
				names = append(names, entry.Name())
			}
		}
	}
	return names
}

// makeRoom removes idle models, least recently fetched first, until another's bytes fit both the limit and the disk.
func (m *Mirror) makeRoom(newcomer string, bytes int64) {
	m.mu.Lock()
	oldestFirst := slices.SortedFunc(maps.Keys(m.usage), func(a, b string) int { return m.usage[a].used.Compare(m.usage[b].used) })
	m.mu.Unlock()
	for _, name := range oldestFirst {
		held, free := m.size(), freeSpace(m.slot)
		overLimit := m.maxSize > 0 && held+bytes > m.maxSize
		// What would not fit an empty cache is no reason to empty it.
		if !overLimit && (bytes <= free || bytes > free+held) {
			return
		}
		if name != newcomer {
			m.removeIfIdle(name)
		}
	}
}

func (m *Mirror) removeIfIdle(name string) {
	if m.WhenIdle != nil {
		m.WhenIdle(name, func() { m.remove(name) })
	}
}

func (m *Mirror) remove(name string) {
	m.log.Info("removing downloaded files", "model", name)
	m.models.remove(name)
	m.outlines.remove(name)
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.usage, name)
}

func (m *Mirror) size() (bytes int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, u := range m.usage {
		bytes += u.bytes
	}
	return bytes
}
