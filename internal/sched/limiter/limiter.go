// Package limiter is Triton's rate limiter. An instance holds named resources while
// it executes, and waits in a line with other models' instances when they are taken.
//
// The line is stride scheduling: each execution moves an instance back by its
// priority. What a waiter needs is kept from those behind it, so that small demands
// cannot starve a large one.
package limiter

import (
	"cmp"
	"slices"
	"sync"

	"neso/internal/infer"
	"neso/internal/pb"
)

// AnyDevice is the Device of a Supply that each device gets.
const AnyDevice = -1

// A Supply sets the size of a resource's pool, which is otherwise the largest demand.
type Supply struct {
	Name          string
	Count, Device int
}

// A Limiter holds the resources of a server.
type Limiter struct {
	supplies []Supply

	// mu guards the rest, and all of every Model. It is taken under schedulers' locks.
	mu    sync.Mutex
	pools map[poolKey]*pool
	line  []*seat // by pass, then by arrival
}

// New returns a limiter with no models.
func New(supplies []Supply) *Limiter {
	return &Limiter{supplies: supplies, pools: map[poolKey]*pool{}}
}

type poolKey struct {
	name   string
	global bool
	device int // 0 if global
}

type pool struct {
	poolKey
	// demands has each model's largest. The pool lasts while it has any.
	demands map[*Model]int64
	size    int64
	// held is by executions, and lent is the part held by those that wait for another model.
	held, lent int64
	clock      clock
	// Scratch for a walk down the line: what those ahead need, and the stalled among them.
	promised, promisedToStalled int64
}

type claim struct {
	*pool
	count int64
}

// An Instance is what the limiter needs to know of one.
type Instance struct {
	// Limits may be nil.
	Limits *pb.ModelRateLimiter
	// Devices are the cards that it runs on. As in Triton, none counts as device 0.
	Devices []int
}

func (in Instance) demands() map[poolKey]int64 {
	demands := map[poolKey]int64{}
	for _, resource := range in.Limits.GetResources() {
		devices := in.Devices
		if resource.GetGlobal() || len(devices) == 0 {
			devices = []int{0}
		}
		for _, device := range devices {
			if resource.GetCount() > 0 {
				demands[poolKey{resource.GetName(), resource.GetGlobal(), device}] = int64(resource.GetCount())
			}
		}
	}
	return demands
}

// Add enters a version of the named model, with its instances in its scheduler's
// order. It fails if one could never run. Otherwise Close must follow.
func (l *Limiter) Add(name string, instances []Instance) (*Model, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	m := &Model{limiter: l, name: name}
	for _, in := range instances {
		s := &seat{model: m, stride: uint64(max(in.Limits.GetPriority(), 1))}
		m.seats = append(m.seats, s)
		for key, count := range in.demands() {
			if err := l.check(m, key, count); err != nil {
				l.remove(m)
				return nil, err
			}
			s.claims = append(s.claims, claim{l.demand(m, key, count), count})
		}
	}
	l.summon(nil)
	return m, nil
}

func (l *Limiter) check(m *Model, key poolKey, count int64) error {
	if supply, set := l.supply(key); set && supply < count {
		return infer.Invalidf(
			"an instance needs %d of the resource %s, and --rate-limit-resource allows %d, so it could never run; raise that, or lower the count in rate_limiter",
			count, infer.Quote(key.name), supply)
	}
	for _, p := range l.pools {
		if p.name != key.name || p.global == key.global {
			continue
		}
		for user := range p.demands {
			// A version may differ from the one that it replaces.
			if user == m || user.name != m.name {
				return infer.Invalidf(
					"the resource %s is both global and per device: model %s has it with global: %t; set global alike everywhere, or rename one",
					infer.Quote(key.name), infer.Quote(user.name), p.global)
			}
		}
	}
	return nil
}

// supply returns the largest that applies to a pool.
func (l *Limiter) supply(key poolKey) (count int64, set bool) {
	for _, s := range l.supplies {
		if s.Name == key.name && (key.global || s.Device == AnyDevice || s.Device == key.device) {
			count, set = max(count, int64(s.Count)), true
		}
	}
	return count, set
}

func (l *Limiter) demand(m *Model, key poolKey, count int64) *pool {
	p := cmp.Or(l.pools[key], &pool{poolKey: key, demands: map[*Model]int64{}})
	l.pools[key], p.demands[m] = p, max(p.demands[m], count)
	l.resize(p)
	return p
}

func (l *Limiter) resize(p *pool) {
	p.size, _ = l.supply(p.poolKey)
	for _, count := range p.demands {
		p.size = max(p.size, count)
	}
	if len(p.demands) == 0 {
		delete(l.pools, p.poolKey)
	}
}

func (l *Limiter) remove(m *Model) {
	l.line = slices.DeleteFunc(l.line, func(s *seat) bool { return s.model == m })
	for _, s := range m.seats {
		s.giveBack()
		s.waiting = false
		for _, c := range s.claims {
			if _, entered := c.demands[m]; entered {
				delete(c.demands, m)
				l.resize(c.pool)
			}
		}
	}
}
