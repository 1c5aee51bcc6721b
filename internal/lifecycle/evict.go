package lifecycle

import (
	"cmp"
	"math"
	"slices"
	"time"

	"neso/internal/sched"
)

// minBloat is the least working memory that is worth reopening a pinned model for.
const minBloat = 4 << 20

// A resident is an awake model, as the eviction policy sees it.
type resident struct {
	model    *model
	size     int64
	lastUsed time.Duration
	busy     bool // it has requests
	held     bool // it is loading, has just woken for requests that have yet to run, or has live sequences
	pinned   bool
	// bloated is set in place of pinned for a pinned model whose working memory has
	// outgrown it. Only opening it again gives that back.
	bloated bool
}

// chooseVictims picks models that free at least shortfall bytes, idle ones before
// busy ones and the least recently used first. If they cannot, it picks all that it may.
func chooseVictims(residents []resident, shortfall int64, takeBusy bool) (victims []resident, enough bool) {
	if shortfall <= 0 {
		return nil, true
	}
	candidates := slices.DeleteFunc(slices.Clone(residents), func(r resident) bool {
		return r.pinned || r.held || r.size == 0 || r.busy && !takeBusy
	})
	slices.SortFunc(candidates, func(a, b resident) int {
		switch {
		case a.busy == b.busy:
			return cmp.Compare(a.lastUsed, b.lastUsed)
		case a.busy:
			return 1
		default:
			return -1
		}
	})
	for i, candidate := range candidates {
		if shortfall -= candidate.size; shortfall <= 0 {
			return candidates[:i+1], true
		}
	}
	return candidates, false
}

// residents lists the awake models, and the bytes that they hold. The manager's
// lock must be held.
func (m *Manager) residents() (all []resident, total int64) {
	for e := range m.all() {
		if !e.awake() {
			continue
		}
		r := resident{model: e, lastUsed: time.Duration(e.lastUsed.Load()), held: e.changing || e.waiters > 0, pinned: e.plan.pinned}
		var atLoad int64
		for v := range e.versions() {
			atLoad += v.size.Load()
			r.size += v.weights.Memory().Total()
			r.busy = r.busy || v.busy()
			if sequences, ok := v.Scheduler.(sched.Unevictable); ok && sequences.Live() {
				r.held = true
			}
		}
		if r.pinned && r.size > 2*atLoad+minBloat {
			r.pinned, r.bloated, r.lastUsed = false, true, math.MaxInt64
		}
		all, total = append(all, r), total+r.size
	}
	return all, total
}

// evict puts models to sleep. It needs the manager's lock. finish must follow,
// without the lock, and returns when the idle ones have given up their memory.
func (m *Manager) evict(victims []resident, reason string) (finish func()) {
	var drains []func()
	for _, victim := range victims {
		victim.model.log.Debug("evicted", "reason", reason, "bytes", victim.size)
		m.counters.evicted(victim.model.id.name, reason)
		for v := range victim.model.versions() {
			v.evicted = !victim.bloated
		}
		if drain := m.takeOut(victim.model, victim.model.offers); victim.busy {
			m.tasks.Go(drain)
		} else {
			drains = append(drains, drain)
		}
		if victim.bloated && !m.closed {
			m.beginWake(victim.model)
		}
	}
	return func() {
		for _, drain := range drains {
			drain()
		}
	}
}

// sweep puts models to sleep when they have been idle too long, or when working
// memory has taken the total over the budget.
func (m *Manager) sweep() {
	interval := time.Second
	if m.opts.IdleTimeout > 0 {
		interval = min(interval, max(m.opts.IdleTimeout/4, 10*time.Millisecond))
	}
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			m.tidyParked()
			m.evictExpired()()
			m.evictOverBudget()()
			m.reclaimOverBudget()
		case <-m.life.Done():
			return
		}
	}
}

func (m *Manager) evictExpired() (finish func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	residents, _ := m.residents()
	now, timeout := time.Since(m.epoch), m.opts.IdleTimeout
	return m.evict(slices.DeleteFunc(residents, func(r resident) bool {
		return timeout == 0 || r.pinned || r.bloated || r.held || r.busy || now-r.lastUsed < timeout
	}), evictedForIdleness)
}

func (m *Manager) evictOverBudget() (finish func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	var victims []resident
	if residents, used := m.residents(); m.opts.MemoryBudget > 0 {
		victims, _ = chooseVictims(residents, used-m.opts.MemoryBudget, false)
	}
	return m.evict(victims, evictedForRoom)
}

// reclaimOverBudget leaves parked only what fits beside the models that are awake.
func (m *Manager) reclaimOverBudget() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.opts.MemoryBudget == 0 || len(m.parked) == 0 {
		return
	}
	_, used := m.residents()
	if finish := m.reclaim(m.parked, used+sizeOfParked(m.parked)-m.opts.MemoryBudget); finish != nil {
		m.tasks.Go(finish)
	}
}
