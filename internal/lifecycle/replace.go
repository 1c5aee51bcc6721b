package lifecycle

import (
	"time"

	"neso/internal/repository"
)

const (
	recheckWriter = 100 * time.Millisecond
	// writerPatience is how long a file may stay open for writing and not change.
	writerPatience = 10 * time.Second
	recheckRepair  = 500 * time.Millisecond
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
		// The other modes look at a broken model's files by themselves.
		if m.opts.Mode == None || m.opts.Mode == Explicit {
			p, files := e.plan, repository.StampModel(v.Dir)
			m.tasks.Go(func() { m.awaitRepair(e, p, files) })
		}
	}
}

// retire returns the version that had the weights, if one was serving.
func (m *Manager) retire(e *model, unfit *weights) *Version {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.discardParked(func(p *parking) bool { return p.weights == unfit })
	v := e.versionWith(unfit)
	if v != nil {
		m.tasks.Go(m.takeOut(e, e.offers))
		m.beginWake(e)
	}
	return v
}

// awaitWriter lets a copy over a version's files end. The model noticed its first
// write, and a load of half a file would leave it out of service.
func (m *Manager) awaitWriter(v *Version) {
	last, changed := v.key.weights.files, time.Time{}
	for {
		if now := repository.StampVersion(v.Dir, v.Number); now != last {
			last, changed = now, time.Now()
		} else if time.Since(changed) > writerPatience || !repository.BeingWritten(repository.VersionDir(v.Dir, v.Number)) {
			return
		}
		if !m.pause(recheckWriter) {
			return
		}
	}
}

// awaitRepair tries a plan again at each change to its files, for as long as a write to
// them keeps it out of service. A call that loads or unloads the model ends that.
func (m *Manager) awaitRepair(e *model, p *plan, tried repository.Stamp) {
	for pending := true; pending && m.pause(recheckRepair); {
		pending = false
		_ = m.change(m.life, e.id, func(e *model) error {
			m.mu.RLock()
			pending = e.proven == p && !e.awake()
			m.mu.RUnlock()
			if !pending || e.plan != nil {
				return nil // with a plan, its wake is still to come
			}
			if now := repository.StampModel(p.folder.Dir); now != tried && !repository.BeingWritten(p.folder.Dir) {
				tried = now
				return e.logFailure(m.apply(e, p))
			}
			return nil
		})
	}
}
