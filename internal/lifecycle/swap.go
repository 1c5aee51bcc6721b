package lifecycle

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"neso/internal/infer"
	"neso/internal/repository"
)

// Everything in this file that takes a model runs in that model's turn.

// load makes a model serve what its folder asks for now.
func (m *Manager) load(e *model, f folder, asked terms) error {
	p, err := m.replan(e, f, asked)
	if err != nil {
		return err
	}
	m.logSkipped(p.skipped)
	return m.apply(e, p)
}

// replan reads a model's folder afresh, and forgets that a wake from it failed.
func (m *Manager) replan(e *model, f folder, asked terms) (*plan, error) {
	e.lastFailure = failure{}
	if m.opts.Mode == OnDemand {
		files := f.stamp()
		m.mu.Lock()
		e.seen = files
		m.mu.Unlock()
	}
	p, err := m.fetchPlan(e, f, asked)
	if err != nil {
		return nil, m.noteFailure(e, infer.Latest, err)
	}
	return p, nil
}

// apply opens the versions that p wants beside those that are serving, and swaps
// them in together. If any fails, nothing changes.
func (m *Manager) apply(e *model, p *plan) error {
	members, err := m.requireMembers(e, p)
	if err != nil {
		return m.noteFailure(e, infer.Latest, err)
	}
	keys := map[int64]key{}
	for _, number := range p.wanted {
		keys[number] = p.keyOf(number)
	}
	// Until the room is there the model stays evictable, even by itself, or two
	// reloads could each wait for the other's memory.
	reserved, err := m.reserve(e, p, keys)
	if err != nil {
		return m.noteFailure(e, infer.Latest, err)
	}
	m.mu.Lock()
	e.changing = true
	e.clearFailures()
	missing := slices.DeleteFunc(slices.Clone(p.wanted), func(number int64) bool {
		prior := e.offerOf(number)
		return prior != nil && prior.loaded != nil && prior.key == keys[number]
	})
	for _, number := range missing {
		e.note(number, Loading, "")
	}
	m.mu.Unlock()

	opened, culprit, err := m.openAll(e, p, missing, keys, members)

	m.mu.Lock()
	e.changing, m.inTransit = false, m.inTransit-reserved
	for _, number := range missing {
		e.dropNote(number)
	}
	if err == nil {
		m.swap(e, p, opened)
		if !slices.Equal(members, m.offeredMembers(e)) {
			m.refitSoon(e) // a member was swapped meanwhile
		}
	}
	m.mu.Unlock()
	if err != nil {
		return m.noteFailure(e, culprit, err)
	}
	return nil
}

// swap is the instant at which requests turn to a plan's versions. The manager's
// lock must be held.
func (m *Manager) swap(e *model, p *plan, opened []*Version) {
	offers := make([]*Offer, len(p.wanted))
	for i, number := range p.wanted {
		offers[i] = e.offerOf(number)
	}
	for _, v := range opened {
		v.loaded = v
		v.weights.stats.Store(v.Stats)
		offers[slices.Index(p.wanted, v.Number)] = v.Offer
	}
	e.lastUsed.Store(int64(time.Since(m.epoch)))
	// Or the index would grow by a row for each version that ever served.
	maps.DeleteFunc(e.notes, func(number int64, _ Status) bool { return !slices.Contains(p.onDisk, number) })
	e.proven = p
	if !slices.Equal(offers, e.offers) { // a plain wake has the same
		m.refitUsers(e)
	}
	m.setOffers(e, p, offers)
	m.endWake(e)
}

// withdraw takes a model out of service. The manager's lock must be held.
func (m *Manager) withdraw(e *model) {
	e.clearFailures()
	e.seen = repository.Stamp{}
	m.setOffers(e, nil, nil)
}

// setOffers drains, in the background, the offers that it displaces. The
// manager's lock must be held.
func (m *Manager) setOffers(e *model, p *plan, offers []*Offer) {
	displaced := slices.DeleteFunc(slices.Clone(e.offers), func(o *Offer) bool { return slices.Contains(offers, o) })
	if !slices.Equal(offers, e.offers) {
		e.swaps.Add(1)
	}
	old := e.plan
	e.plan, e.offers, e.stuck = p, offers, false
	m.discardParked(func(kept *parking) bool { return kept.model == e && !e.sleepsWith(kept.offer) })
	if len(displaced) == 0 {
		return
	}
	drain := m.takeOut(e, displaced)
	for _, offer := range displaced {
		e.note(offer.Number, Unloading, "")
	}
	m.tasks.Go(func() {
		drain()
		for _, offer := range displaced {
			if offer.Stats != nil {
				offer.Stats.Close()
			}
		}
		if old.terms.scratch && (p == nil || p.folder.Dir != old.folder.Dir) {
			removeScratch(old.folder)
		}
		m.mu.Lock()
		defer m.mu.Unlock()
		for _, offer := range displaced {
			switch {
			case e.notes[offer.Number].State != Unloading:
			case e.offerOf(offer.Number) != nil:
				e.dropNote(offer.Number)
			default:
				e.note(offer.Number, Unavailable, reasonUnloaded)
			}
		}
	})
}

// takeOut puts the loaded ones among the offers beyond the reach of requests. It
// needs the manager's lock. drain must follow, without the lock.
func (m *Manager) takeOut(e *model, offers []*Offer) (drain func()) {
	var versions []*Version
	var size int64
	for _, offer := range offers {
		if v := offer.loaded; v != nil {
			versions, size, offer.loaded = append(versions, v), size+v.weights.Memory().Total(), nil
		}
	}
	m.inTransit, e.draining = m.inTransit+size, append(e.draining, versions...)
	return func() {
		for _, v := range versions {
			v.Scheduler.Flush() // all first, so that none waits out a delay behind another
		}
		for _, v := range versions {
			v.drain(func() bool { return m.park(e, v) })
		}
		m.mu.Lock()
		defer m.mu.Unlock()
		m.inTransit -= size
		e.draining = slices.DeleteFunc(e.draining, func(v *Version) bool { return slices.Contains(versions, v) })
	}
}

// noteFailure puts in the index why a version, or with infer.Latest a whole model, did not load.
func (m *Manager) noteFailure(e *model, version int64, cause error) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	e.clearFailures()
	what := e.id.String()
	if version != infer.Latest {
		what += fmt.Sprintf(" version %d", version)
	}
	reason := cause.Error()
	if e.offerOf(version) != nil {
		// That number's row is the copy that is still on offer.
		version, reason = infer.Latest, fmt.Sprintf("version %d: %s", version, reason)
	}
	e.notes[version] = Status{Name: e.id.name, Version: version, State: Unavailable, Reason: reason, Failed: true}
	return fmt.Errorf("failed to load %s: %w", what, cause)
}
