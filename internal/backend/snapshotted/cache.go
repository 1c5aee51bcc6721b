// Package snapshotted makes backends load from the snapshot store, and keeps the
// store filled and checked from child processes. Nothing that goes wrong with a
// snapshot fails a load: the model is opened, or converted, from its own files instead.
package snapshotted

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"neso/internal/backend"
	"neso/internal/config"
	"neso/internal/repository"
	"neso/internal/snapshot"
)

// Options configure a Cache.
type Options struct {
	Store snapshot.Options
	// VerifyBefore checks every checksum before a snapshot is used.
	VerifyBefore bool
	// Command is the arguments, from the name on, that make this program call Work.
	Command []string
	// Setup reaches Work's callback as JSON.
	Setup any
	Log   *slog.Logger
}

// A Cache joins backends to one store. It is a prometheus.Collector.
type Cache struct {
	opts  Options
	store *snapshot.Store
	metrics
	pace pace
	// Apart, so that finding damage never waits for a build.
	builds, checks *queue

	loading                    atomic.Int32 // calls of Open under way
	lastLoad                   atomic.Pointer[time.Time]
	warnedUnusable, warnedFull sync.Once

	mu       sync.Mutex
	users    map[string]map[*model]bool // open models, by their entry's ID
	onSource map[*sourceModel]bool
	recheck  *time.Timer // nil while it is not set
	// notBefore holds the sources whose builds failed, and when to try again.
	notBefore map[snapshot.Stamp]time.Time
	explained map[string]string // by version folder, why it last had no snapshot
}

// New returns a cache, without touching the disk or starting anything.
func New(opts Options) (*Cache, error) {
	var c *Cache
	opts.Store.VerifyBefore, opts.Store.Count = opts.VerifyBefore, func(e snapshot.Event) { c.count(e) }
	store, err := openStore(opts.Store)
	if err != nil {
		return nil, err
	}
	c = &Cache{
		opts: opts, store: store, metrics: newMetrics(store), pace: defaultPace,
		users: map[string]map[*model]bool{}, onSource: map[*sourceModel]bool{},
		notBefore: map[snapshot.Stamp]time.Time{}, explained: map[string]string{},
	}
	c.builds, c.checks = newQueue(c.newChild(true), c.busy), newQueue(c.newChild(true), c.busy)
	return c, nil
}

func openStore(opts snapshot.Options) (*snapshot.Store, error) {
	opts.BeingWritten = repository.BeingWritten
	return snapshot.Open(opts)
}

// Store returns the cache's store.
func (c *Cache) Store() *snapshot.Store { return c.store }

// Close abandons the work in the background. Open models stay valid.
func (c *Cache) Close() {
	c.builds.close()
	c.checks.close()
}

// Wrap returns b with snapshots. Work's callback must know b by the same name.
func (c *Cache) Wrap(name string, b backend.Snapshotter) *Backend {
	return &Backend{Backend: b, inner: b, name: name, cache: c}
}

// Backend implements backend.Backend.
type Backend struct {
	backend.Backend
	inner     backend.Snapshotter
	name      string
	cache     *Cache
	storeless storeless
}

// ErrOptedOut is the error for a model whose configuration turns snapshots off.
var ErrOptedOut = errors.New("its parameter neso.snapshot is false")

// Source says what a model's snapshot depends on.
func (b *Backend) Source(ctx context.Context, spec backend.Spec) (*snapshot.Source, error) {
	if !config.OwnSettings(spec.Config).Snapshot {
		return nil, ErrOptedOut
	}
	recipe, err := b.inner.Recipe(ctx, spec)
	if err != nil {
		return nil, err
	}
	return recipe.Stat()
}

// Open implements backend.Backend.
func (b *Backend) Open(ctx context.Context, spec backend.Spec) (backend.Model, error) {
	c := b.cache
	c.loading.Add(1)
	defer func() {
		c.lastLoad.Store(new(time.Now()))
		c.loading.Add(-1)
	}()

	src, err := b.Source(ctx, spec)
	if err != nil {
		m, failure := b.inner.Open(ctx, spec)
		if errors.Is(failure, backend.ErrNeedsSnapshot) {
			return b.storeless.open(ctx, b.inner, spec, err)
		}
		if failure == nil && !errors.Is(err, ErrOptedOut) {
			c.misses.Inc()
			c.explain(spec, err.Error())
		}
		return m, failure
	}
	entry, err := c.find(ctx, src)
	if err == nil {
		var m backend.Model
		if m, err = b.openEntry(ctx, spec, src, entry); err == nil {
			c.hits.Inc()
			spec.Log.Debug("opened a snapshot", "dir", entry.Dir())
			return m, nil
		}
		defer entry.Release()
		if errors.Is(err, snapshot.ErrDamaged) {
			entry = nil // it has been set aside already
		}
	} else if errors.Is(err, snapshot.ErrDamaged) {
		c.reportDamage(spec.Log, err)
	}

	m, failure := b.inner.Open(ctx, spec)
	if errors.Is(failure, backend.ErrNeedsSnapshot) {
		return b.convert(ctx, spec, src, entry, err)
	}
	if failure != nil {
		return nil, failure
	}
	c.misses.Inc()
	if m.Describe().MapsSource {
		m = c.trackSource(m, spec, src)
	}
	switch {
	case errors.Is(err, backend.ErrInterrupted):
		// That is not the snapshot's fault. The build finds it, and moves a model that maps its source there.
		b.queueBuild(spec, src)
	case entry != nil:
		// Only now is it clear that the fault is the snapshot's, and not the config's.
		c.condemn(spec.Log, entry, err)
		b.queueBuild(spec, src)
		c.backOff(src) // in case the new one will not open either
	case errors.Is(err, snapshot.ErrMiss), errors.Is(err, snapshot.ErrDamaged):
		b.queueBuild(spec, src)
	case !errors.Is(err, snapshot.ErrChanged):
		c.warnOfStore(err)
	}
	return m, nil
}

func (c *Cache) find(ctx context.Context, src *snapshot.Source) (*snapshot.Entry, error) {
	entry, err := c.store.Find(ctx, src)
	if err == nil && c.opts.VerifyBefore {
		if err := entry.Verify(ctx); err != nil {
			entry.Release()
			return nil, err
		}
	}
	return entry, err
}

func (c *Cache) reportDamage(log *slog.Logger, err error) {
	c.damaged.Inc()
	log.Warn("set a snapshot aside; loading from the model's own files", "error", err)
}

// warnOfStore speaks once, however many models the trouble touches.
func (c *Cache) warnOfStore(err error) {
	once, message := &c.warnedUnusable, "cannot use snapshots; models load from their own files"
	if errors.Is(err, snapshot.ErrUnwritable) {
		once, message = &c.warnedFull, "cannot save snapshots; models without one load from their own files"
	}
	once.Do(func() { c.opts.Log.Warn(message, "dir", c.store.Options().Dir, "error", err) })
}

// explain says why a model has no snapshot, but not again at every wake.
func (c *Cache) explain(spec backend.Spec, reason string) {
	c.mu.Lock()
	known := c.explained[spec.VersionDir] == reason
	c.explained[spec.VersionDir] = reason
	c.mu.Unlock()
	if !known {
		spec.Log.Info("cannot have a snapshot, so it loads from its own files", "reason", reason)
	}
}

// busy reports whether a first answer may still be on its way.
func (c *Cache) busy() bool {
	last := c.lastLoad.Load()
	return c.loading.Load() > 0 || last != nil && time.Since(*last) < c.pace.quiet
}
