package artifacts

import (
	"errors"
	"time"

	"neso/internal/snapshot"
)

// recheckEvery is how soon a model acts on what 'neso snapshot verify' or another server has found.
const recheckEvery = 2 * time.Second

// beforeCheck leaves the disk to the model's first answers, at 500 MB/s.
func beforeCheck(size int64) time.Duration { return time.Second + time.Duration(size*2) }

// background runs work that release waits for, unless release has been called.
func (m *model) background(work func()) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.life.Err() == nil {
		m.running.Go(work)
	}
	return m.life.Err() == nil
}

// hold takes over an entry until release, and returns its folder.
func (m *model) hold(entry *snapshot.Entry, key string) string {
	entry.Touch()
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.held[entry.Dir()] != nil || m.life.Err() != nil {
		entry.Release()
		return entry.Dir()
	}
	m.held[entry.Dir()] = entry
	m.running.Go(func() {
		m.guard(entry, key)
		<-m.life.Done()
		entry.Touch()
		entry.Release()
	})
	return entry.Dir()
}

// guard has the model reopened if an entry turns out to be damaged.
func (m *model) guard(entry *snapshot.Entry, key string) {
	check, recheck := time.NewTimer(beforeCheck(entry.Size())), time.NewTicker(recheckEvery)
	defer check.Stop()
	defer recheck.Stop()
	var err error
	for !errors.Is(err, snapshot.ErrDamaged) {
		select {
		case <-m.life.Done():
			return
		case <-check.C:
			err = entry.Verify(m.life)
		case <-recheck.C:
			err = entry.Recheck(m.life)
		}
	}
	m.mu.Lock()
	rejected := m.held[entry.Dir()] != entry // a worker found that out first, and did without
	m.mu.Unlock()
	if rejected {
		return
	}
	entry.SetAside()
	m.reportDamage(key, err)
	if m.spec.Unfit != nil {
		m.spec.Unfit()
	}
}
