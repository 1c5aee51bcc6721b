package lifecycle

import (
	"path/filepath"
	"strconv"
	"time"

	"neso/internal/repository"
)

const (
	recheckWriter = 100 * time.Millisecond
	// writerPatience is how long a file may stay open for writing and not change.
	writerPatience = 10 * time.Second
)

// replace answers a backend that finds its open model unfit. Requests wait for the
// new load, and get no more answers from the old.
func (m *Manager) replace(e *model, unfit *weights) {
	if e.turn.acquire(m.life) != nil {
		return
	}
	defer e.turn.release()
	if v := m.retire(e, unfit); v != nil && unfit.Describe().MapsSource {
		m.awaitWriter(v) // in the turn, which holds the wake back
	}
}

// retire returns the version that had the weights, if one was serving.
func (m *Manager) retire(e *model, unfit *weights) *Version {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.discardParked(func(p *parking) bool { return p.weights == unfit })
	for v := range e.versions() {
		if v.weights == unfit {
			m.tasks.Go(m.takeOut(e, e.offers))
			m.beginWake(e)
			return v
		}
	}
	return nil
}

// awaitWriter lets a copy over a version's files end. The model noticed its first
// write, and a load of half a file would leave it out of service.
func (m *Manager) awaitWriter(v *Version) {
	last, changed := v.key.weights.files, time.Time{}
	for {
		if now := repository.StampVersion(v.Dir, v.Number); now != last {
			last, changed = now, time.Now()
		} else if time.Since(changed) > writerPatience || !repository.BeingWritten(filepath.Join(v.Dir, strconv.FormatInt(v.Number, 10))) {
			return
		}
		select {
		case <-time.After(recheckWriter):
		case <-m.life.Done():
			return
		}
	}
}
