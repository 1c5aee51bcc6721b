package lifecycle

import (
	"cmp"
	"errors"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/fsnotify/fsnotify"

	"neso/internal/repository"
)

const (
	// settle is how long a folder must stay as it is before it counts as whole.
	settle = 500 * time.Millisecond
	// debounce gathers a burst of events into one scan.
	debounce = 100 * time.Millisecond
	// maxWriterWait stops a process that never closes a file, such as a log, from
	// holding a model's changes back for ever.
	maxWriterWait       = time.Minute
	defaultPollInterval = 15 * time.Second
)

// A poller makes the loaded models follow the repositories. Events only say when
// to look: what to do comes from comparing stamps, so a lost event costs time and
// nothing else. Only run's goroutine uses it.
type poller struct {
	m       *Manager
	watcher *fsnotify.Watcher // nil if the system gives none
	warned  bool
	tracked map[id]*tracked
}

// tracked is a model's folder over time. The zero sighting is a folder that is not there.
type tracked struct {
	applied, seen sighting
	seenSince     time.Time
	applying      atomic.Bool
}

type sighting struct {
	dir        string
	files      repository.Stamp
	conflicted bool
}

func (m *Manager) newPoller(found map[string][]folder) *poller {
	p := &poller{m: m, tracked: map[id]*tracked{}}
	var err error
	if p.watcher, err = fsnotify.NewWatcher(); err != nil {
		p.warn(err)
	}
	for _, root := range m.opts.Repositories {
		p.watch(root)
	}
	for _, folders := range found {
		for _, f := range folders {
			now := p.look(f)
			p.tracked[f.id] = &tracked{applied: now, seen: now}
		}
	}
	return p
}

func (p *poller) run() {
	var events <-chan fsnotify.Event
	var overflows <-chan error
	if p.watcher != nil {
		defer p.watcher.Close()
		events, overflows = p.watcher.Events, p.watcher.Errors
	}
	interval := cmp.Or(p.m.opts.PollInterval, defaultPollInterval)
	due, timer := time.Now().Add(interval), time.NewTimer(interval)
	defer timer.Stop()
	for {
		next := debounce
		select {
		case <-p.m.life.Done():
			return
		case <-events:
		case <-p.m.listed:
		case err := <-overflows:
			p.m.opts.Log.Debug("file events were lost", "error", err)
		case <-timer.C:
			if unsettled := p.scan(); unsettled {
				next = settle / 2
			} else {
				next = interval
			}
			due = time.Time{}
		}
		if at := time.Now().Add(next); due.IsZero() || at.Before(due) {
			due = at
			timer.Reset(next)
		}
	}
}

// scan starts the changes that have settled, and reports whether others remain.
func (p *poller) scan() (unsettled bool) {
	found, skipped, err := p.m.scan()
	if err != nil {
		p.m.opts.Log.Warn("cannot poll, so the loaded models stay as they are", "error", err)
		return false
	}
	present := p.notice(found, skipped)
	for model, t := range p.tracked {
		var now sighting
		f, exists := present[model]
		if exists {
			now = p.look(f)
		}
		if now != t.seen {
			t.seen, t.seenSince = now, time.Now()
		}
		switch stable := time.Since(t.seenSince); {
		case t.applying.Load():
			unsettled = unsettled || now != t.applied
		case now == t.applied:
			if !exists {
				delete(p.tracked, model)
			}
		case stable < settle, exists && stable < maxWriterWait && repository.BeingWritten(f.Dir):
			unsettled = true
		default:
			t.applied = now
			t.applying.Store(true)
			p.m.tasks.Go(func() {
				defer t.applying.Store(false)
				p.m.follow(model)
			})
		}
	}
	return unsettled
}

// notice watches and tracks what a scan has come upon, and returns the folders by id.
func (p *poller) notice(found map[string][]folder, skipped []repository.Skipped) map[id]folder {
	for _, root := range p.m.opts.Repositories {
		p.watch(root) // a link to it may lead elsewhere by now
	}
	for _, entry := range skipped {
		p.watch(entry.Path) // an empty folder may be about to become a model
	}
	present := map[id]folder{}
	for _, folders := range found {
		for _, f := range folders {
			if present[f.id] = f; p.tracked[f.id] == nil {
				p.tracked[f.id] = &tracked{}
			}
		}
	}
	return present
}

// look watches a folder before stamping it, so that no change falls between.
func (p *poller) look(f folder) sighting {
	if f.store == nil {
		for _, dir := range repository.Folders(f.Dir) {
			p.watch(dir)
		}
	}
	return sighting{f.Dir, f.stamp(), f.conflict != nil}
}

func (p *poller) watch(path string) {
	if p.watcher == nil {
		return
	}
	if err := p.watcher.Add(path); errors.Is(err, syscall.ENOSPC) {
		p.warn(err)
	}
}

func (p *poller) warn(err error) {
	if !p.warned {
		p.warned = true
		p.m.opts.Log.Warn("cannot watch for file events, so changes may wait for --repository-poll-secs; raise the fs.inotify limits", "error", err)
	}
}

// follow brings one model into line with its folder. A failure is logged, and
// shows in the index.
func (m *Manager) follow(which id) {
	loaded := false
	_ = m.change(m.life, which, func(e *model) error {
		// It may have waited for a push, which has since been reverted.
		f, err := m.relocate(which)
		if err == nil {
			loaded = e.logFailure(m.load(e, f, e.standing())) == nil
			return nil
		}
		m.mu.Lock()
		defer m.mu.Unlock()
		m.unload(e)
		return nil
	})
	if loaded {
		m.retryEnsembles(which.name)
	}
}

// retryEnsembles gives another try to those that failed, as a member has changed.
func (m *Manager) retryEnsembles(member string) {
	var failed []id
	m.mu.RLock()
	for e := range m.all() {
		if e.hasFailure() && e.id.name != member {
			failed = append(failed, e.id)
		}
	}
	m.mu.RUnlock()
	for _, which := range failed {
		f, err := m.relocate(which)
		if err != nil {
			continue
		}
		if p, err := readPlan(&m.opts, f, terms{}); err == nil && p.hasMember(member) {
			m.follow(which)
		}
	}
}
