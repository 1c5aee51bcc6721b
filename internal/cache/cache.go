// Package cache answers a request that has been answered before, from this process's
// memory or from Redis, and computes identical requests that overlap only once.
//
// It stands in front of a version's scheduler, so a model that does not use it never
// meets it. It keeps what the model returned, which the engine then reshapes and
// classifies for each caller.
package cache

import (
	"cmp"
	"log/slog"
	"sync"
	"time"
)

// Options choose a store: Redis if it is set, and otherwise LocalSize bytes of memory.
type Options struct {
	LocalSize int64
	Redis     *RedisOptions
	// Build names what bears on answers besides a model's folder. Servers share
	// entries only if theirs are equal.
	Build string
	Log   *slog.Logger
}

// Enabled reports whether the options ask for a cache.
func (o *Options) Enabled() bool { return o.LocalSize > 0 || o.Redis != nil }

// A Cache is shared by all of a server's models.
type Cache struct {
	// One of these is nil.
	local *local
	redis *remote

	build   string
	flights flights
	totals  totals
}

// New returns a cache without waiting for Redis.
func New(opts Options) *Cache {
	c := &Cache{build: opts.Build, flights: flights{open: map[flightKey]*flight{}}}
	log := cmp.Or(opts.Log, slog.Default())
	if opts.Redis != nil {
		c.redis = newRemote(*opts.Redis, log)
	} else {
		c.local = newLocal(opts.LocalSize, log)
	}
	return c
}

// Shared reports whether entries outlive the process, so that a model's identity has
// to follow from its files.
func (c *Cache) Shared() bool { return c.redis != nil }

// Close waits for the writes that are under way. Later requests do without Redis.
func (c *Cache) Close() {
	if c.redis != nil {
		c.redis.close()
	}
}

// find returns nil for a miss.
func (c *Cache) find(k key) *answer {
	if c.redis != nil {
		return c.redis.get(k)
	}
	return c.local.get(k)
}

// keep does not block. It calls done once find would have the answer, or never will.
func (c *Cache) keep(k key, a *answer, done func()) {
	if c.redis != nil {
		c.redis.put(k, a, done)
		return
	}
	c.local.put(k, a)
	done()
}

// calm is how long a trouble must stay away to be worth another warning.
const calm = 10 * time.Minute

// A trouble is something that may befall every request, and is logged once.
type trouble struct {
	mu   sync.Mutex
	last time.Time
}

// isNew notes an occurrence.
func (t *trouble) isNew() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	previous := t.last
	t.last = time.Now()
	return previous.IsZero() || t.last.Sub(previous) > calm
}
