package cache

import (
	"container/list"
	"log/slog"
	"sync"
)

// local keeps the answers that were used last, within a number of bytes.
type local struct {
	capacity int64
	log      *slog.Logger
	tooLarge trouble

	mu      sync.Mutex
	used    int64
	evicted int64
	recent  list.List // of *entry, the latest first
	entries map[key]*list.Element
}

type entry struct {
	key    key
	answer *answer
	size   int64
}

func newLocal(capacity int64, log *slog.Logger) *local {
	return &local{capacity: capacity, log: log, entries: map[key]*list.Element{}}
}

func (l *local) get(k key) *answer {
	l.mu.Lock()
	defer l.mu.Unlock()
	element := l.entries[k]
	if element == nil {
		return nil
	}
	l.recent.MoveToFront(element)
	return element.Value.(*entry).answer
}

func (l *local) put(k key, a *answer) {
	size := a.size()
	if size > l.capacity {
		if l.tooLarge.isNew() {
			l.log.Warn("a response is larger than the whole cache, and is not kept; raise --cache-config local,size", "bytes", size, "size", l.capacity)
		}
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.entries[k] != nil {
		return
	}
	for l.used += size; l.used > l.capacity; {
		oldest := l.recent.Remove(l.recent.Back()).(*entry)
		delete(l.entries, oldest.key)
		l.used -= oldest.size
		l.evicted++
	}
	l.entries[k] = l.recent.PushFront(&entry{k, a, size})
}

func (l *local) usage() (entries int, evictions, bytes int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.entries), l.evicted, l.used
}
