package lifecycle

import (
	"log/slog"
	"slices"

	"neso/internal/backend"
	"neso/internal/repository"
)

// A parking is what a sleeping version keeps so as to wake sooner. Its offer is one
// of its model's, and is not loaded.
type parking struct {
	model   *model
	offer   *Offer
	weights *weights
	log     *slog.Logger
}

func (p *parking) size() int64 { return p.weights.Memory().Total() }

// park takes over the weights of a version that has drained, unless it reports false.
func (m *Manager) park(e *model, v *Version) bool {
	m.mu.RLock()
	wanted := m.mayPark(e, v)
	m.mu.RUnlock()
	if !wanted {
		return false
	}
	if err := v.weights.Model.(backend.Parker).Park(m.life); err != nil {
		v.log.Debug("closing it, as it did not park", "error", err)
		return false
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.mayPark(e, v) {
		return false // it woke, or was unloaded, meanwhile
	}
	p := &parking{e, v.Offer, v.weights, v.log}
	v.log.Debug("parked", "bytes", p.size())
	m.parked = append(m.parked, p)
	if len(m.parked) > m.opts.MaxParked {
		oldest := m.parked[0]
		m.discardParked(func(p *parking) bool { return p == oldest })
	}
	return true
}

// mayPark needs the manager's lock.
func (m *Manager) mayPark(e *model, v *Version) bool {
	return v.evicted && v.weights.Describe().Parks && !v.weights.unfit.Load() && m.opts.MaxParked > 0 && !m.closed &&
		e.sleepsWith(v.Offer) && !slices.ContainsFunc(m.parked, func(p *parking) bool { return p.offer == v.Offer })
}

func (e *model) sleepsWith(o *Offer) bool { return o.loaded == nil && slices.Contains(e.offers, o) }

// resume returns the weights that an offer has parked, or nil if it must be opened afresh.
func (m *Manager) resume(offer *Offer) *weights {
	m.mu.Lock()
	taken := m.takeParked(func(p *parking) bool { return p.offer == offer })
	m.mu.Unlock()
	if len(taken) == 0 {
		return nil
	}
	p := taken[0]
	if err := p.weights.Model.(backend.Parker).Resume(m.life); err != nil {
		p.log.Debug("opening it afresh, as it did not resume", "error", err)
		p.weights.close(p.log)
		return nil
	}
	p.log.Debug("resumed")
	return p.weights
}

// takeParked needs the manager's lock. It offers the oldest first.
func (m *Manager) takeParked(chosen func(*parking) bool) (taken []*parking) {
	var kept []*parking
	for _, p := range m.parked {
		if chosen(p) {
			taken = append(taken, p)
		} else {
			kept = append(kept, p)
		}
	}
	m.parked = kept
	return taken
}

// closeParked needs the manager's lock. finish must follow without it, unless it is
// nil because none was chosen.
func (m *Manager) closeParked(chosen func(*parking) bool) (finish func()) {
	taken := m.takeParked(chosen)
	if len(taken) == 0 {
		return nil
	}
	size := sizeOfParked(taken)
	m.inTransit += size
	return func() {
		for _, p := range taken {
			p.log.Debug("closed what it had parked")
			p.weights.close(p.log)
		}
		m.mu.Lock()
		defer m.mu.Unlock()
		m.inTransit -= size
	}
}

// discardParked is closeParked in the background. The lock must be held by a task.
func (m *Manager) discardParked(chosen func(*parking) bool) {
	if finish := m.closeParked(chosen); finish != nil {
		m.tasks.Go(finish)
	}
}

// reclaim is closeParked for the oldest of some, until shortfall bytes are freed.
func (m *Manager) reclaim(some []*parking, shortfall int64) (finish func()) {
	return m.closeParked(func(p *parking) bool {
		if shortfall <= 0 || !slices.Contains(some, p) {
			return false
		}
		shortfall -= p.size()
		return true
	})
}

func sizeOfParked(some []*parking) (total int64) {
	for _, p := range some {
		total += p.size()
	}
	return total
}

// tidyParked closes what no wake could resume: its process has ended, or its files have
// changed or gone.
func (m *Manager) tidyParked() {
	m.mu.RLock()
	stale := slices.Clone(m.parked)
	m.mu.RUnlock()
	stale = slices.DeleteFunc(stale, func(p *parking) bool {
		k := p.offer.key.weights
		return p.size() > 0 && repository.StampVersion(k.dir, p.offer.Number) == k.files
	})
	if len(stale) > 0 {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.discardParked(func(p *parking) bool { return slices.Contains(stale, p) })
	}
}
