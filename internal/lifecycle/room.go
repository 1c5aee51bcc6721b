package lifecycle

import (
	"fmt"
	"math"
	"slices"
	"time"

	"neso/internal/infer"
)

const (
	// patience is how long a load waits for a model to fall idle. After it, the least
	// recently used one takes no more requests, finishes those that it has and
	// sleeps. Otherwise steady traffic would shut every other model out for ever.
	patience = 2 * time.Second
	// recheckRoom is how often a waiting load looks. A signal from each request's
	// end would be prompter, but would tax every request for a rare case.
	recheckRoom = time.Millisecond
)

// reserve makes room for what a plan has yet to load, adds that to inTransit, and
// marks the model as changing. It runs in the model's turn.
func (m *Manager) reserve(e *model, p *plan, keys map[int64]key) (int64, error) {
	if m.opts.MemoryBudget == 0 {
		return 0, nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for {
		wasAwake := e.awake()
		m.mu.Unlock()
		reserved, err := m.makeRoom(e, p, keys)
		if m.mu.Lock(); err != nil {
			return 0, err
		}
		if e.awake() == wasAwake {
			e.changing = true
			return reserved, nil
		}
		m.inTransit -= reserved // it was evicted meanwhile, and so needs room for more
	}
}

func (m *Manager) makeRoom(e *model, p *plan, keys map[int64]key) (int64, error) {
	need := m.estimate(e, p, keys)
	if need == 0 {
		return 0, nil
	}
	// Only a load that has to wait joins the line, so that it holds up none that need not.
	inLine, leave := false, func() {}
	defer func() {
		if inLine {
			leave()
		}
	}()
	for began := time.Now(); ; {
		done, evict, err := m.tryReserve(e, keys, need, inLine && time.Since(began) >= patience)
		switch {
		case err != nil:
			return 0, err
		case done:
			return need, nil
		case evict != nil:
			evict()
		case !inLine:
			if leave, err = m.enter(m.roomTurn, e); err != nil {
				return 0, err
			}
			inLine = true
		default:
			if time.Since(began) >= patience && !m.isPromised(e) {
				// Nothing can be made to give way, so the next in line may as well try.
				leave()
				inLine = false
			}
			select {
			case <-time.After(recheckRoom):
			case <-m.life.Done():
				return 0, m.life.Err()
			}
		}
	}
}

// A promise keeps the room that busy models give up for the load that made them.
type promise struct {
	to    *model
	bytes int64
}

func (m *Manager) isPromised(e *model) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.promised.to == e
}

// tryReserve takes the room if it is there. If not, evict may say how to make it.
func (m *Manager) tryReserve(e *model, keys map[int64]key, need int64, impatient bool) (done bool, evict func(), err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	residents, used := m.residents()
	var pinned int64
	for i, r := range residents {
		if r.model == e {
			// A model that cannot fit beside itself sleeps for its reload, as a last
			// resort. Its requests wait, and none fails.
			residents[i].pinned, residents[i].bloated, residents[i].lastUsed = false, false, math.MaxInt64
		} else if r.pinned {
			pinned += r.size
		}
	}
	if m.promised.to == e {
		m.promised = promise{}
	}
	if err := m.checkFits(need, pinned); err != nil {
		return false, nil, err
	}

	// Evicting idle models beats waiting for what is in transit. If they are too few,
	// that will be freed in the end, or become a model that can be evicted.
	// What is parked does not count against an awake model, as it can always go.
	shortfall, claimed := used+need-m.opts.MemoryBudget, max(m.inTransit, m.promised.bytes)
	victims, enough := chooseVictims(residents, shortfall+claimed, false)
	if !enough && e.urgers == 0 && impatient {
		if victims, enough = chooseVictims(residents, shortfall, true); enough {
			m.promised = promise{e, need}
		}
		if !enough || len(victims) == 0 {
			return false, nil, nil
		}
	}
	switch {
	case !enough && e.urgers == 0:
		return false, nil, nil
	case len(victims) > 0:
		if impatient && e.urgers == 0 {
			m.promised = promise{e, need}
		}
		return false, m.evict(victims, evictedForRoom), nil
	default:
		// Only now is it known how much has to. What the load will resume is part of its need.
		others := slices.DeleteFunc(slices.Clone(m.parked), func(p *parking) bool {
			return p.model == e && p.offer.key.sharesWeights(keys[p.offer.Number])
		})
		if finish := m.reclaim(others, shortfall+claimed+sizeOfParked(others)); finish != nil {
			return false, finish, nil
		}
		// If it is urged, the memory may be held by a model that waits for this one.
		// The sweep then takes the excess back.
		m.inTransit += need
		return true, nil, nil
	}
}

// estimate returns the bytes that the versions still to be opened should take.
func (m *Manager) estimate(e *model, p *plan, keys map[int64]key) (need int64) {
	for _, number := range p.wanted {
		m.mu.RLock()
		prior := e.offerOf(number)
		same := prior != nil && prior.key.sharesWeights(keys[number])
		loaded := same && prior.loaded != nil
		m.mu.RUnlock()
		switch {
		case loaded:
		case same:
			need += prior.size.Load()
		default:
			size, _ := p.backend.Size(p.spec(number, e.log)) // opening it reports the error
			need += size
		}
	}
	return need
}

func (m *Manager) checkFits(need, pinned int64) error {
	budget := m.opts.MemoryBudget
	switch {
	case budget == 0 || need+pinned <= budget:
		return nil
	case need > budget:
		return infer.Errorf(infer.Unavailable, "it needs %s, and the memory budget is %s; raise --model-memory-budget",
			mebibytes(need), mebibytes(budget))
	default:
		return infer.Errorf(infer.Unavailable, "it needs %s, and pinned models hold %s of the memory budget of %s; raise --model-memory-budget or pin fewer",
			mebibytes(need), mebibytes(pinned), mebibytes(budget))
	}
}

func mebibytes(bytes int64) string { return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20)) }
