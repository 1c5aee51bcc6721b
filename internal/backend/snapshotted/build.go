package snapshotted

import (
	"context"
	"errors"
	"maps"
	"time"

	"google.golang.org/protobuf/proto"

	"neso/internal/backend"
	"neso/internal/snapshot"
)

// pace is when work in the background happens.
type pace struct {
	// quiet is the time after a load in which its first answer is expected.
	quiet time.Duration
	// retry is the wait after a failure that may not recur.
	retry time.Duration
	// patience is the time that any job gets before it counts as hung.
	patience time.Duration
}

var defaultPace = pace{quiet: time.Second, retry: 10 * time.Minute, patience: 10 * time.Minute}

// beforeCheck leaves the disk to a snapshot's own read-ahead, at 500 MB/s.
func (p pace) beforeCheck(size int64) time.Duration { return p.quiet + time.Duration(size*2) }

// limit adds a second for each MB, since a busy server leaves its child little time.
func (p pace) limit(size int64) time.Duration {
	return p.patience + time.Duration(size/1e6)*time.Second
}

// Built describes a snapshot that is in the store.
type Built struct {
	// Fresh is false if it was there already.
	Fresh bool
	Size  int64
}

func (b *Backend) queueBuild(spec backend.Spec, src *snapshot.Source) {
	c := b.cache
	c.mu.Lock()
	waiting := time.Now().Before(c.notBefore[src.Stamp])
	c.mu.Unlock()
	if waiting {
		return
	}
	if reason, ok := c.store.Refused(src.Stamp); ok {
		c.explain(spec, reason)
		return
	}
	if err := c.store.Prepare(); err != nil {
		c.warnOfStore(err)
		return
	}
	c.builds.add(0, string(src.Stamp), func(ctx context.Context, helper *child) {
		if src.Changed() {
			return // the next load queues what is there now
		}
		began := time.Now()
		built, err := b.build(ctx, helper, spec, src)
		if ctx.Err() == nil {
			c.conclude(spec, src, built, time.Since(began), err)
		}
		if err == nil {
			c.leaveSource(ctx, src)
		}
	})
}

// build runs one in a child, and records a failure that would only recur.
func (b *Backend) build(ctx context.Context, helper *child, spec backend.Spec, src *snapshot.Source) (Built, error) {
	config, err := proto.Marshal(spec.Config)
	if err != nil {
		return Built{}, err
	}
	j := buildJob{b.name, spec.Name, spec.Version, spec.Dir, spec.VersionDir, config, src.Size}
	r, err := helper.do(ctx, job{Build: &j}, b.cache.pace.limit(src.Size))
	if helper.process == nil && ctx.Err() == nil {
		b.cache.store.SweepBuilds() // it died, perhaps over gigabytes of work
	}
	switch {
	case err == nil:
	case src.Changed():
		err = snapshot.ErrChanged
	case errors.Is(err, ErrUnsupported), errors.Is(err, errTooLarge), errors.Is(err, errCrashed):
		b.cache.store.Refuse(src.Stamp, snapshot.Refusal{Reason: err.Error(), Needs: r.Size})
	}
	return r.Built, err
}

func (c *Cache) conclude(spec backend.Spec, src *snapshot.Source, built Built, took time.Duration, err error) {
	switch {
	case err == nil && built.Fresh:
		spec.Log.Info("built a snapshot", "size", snapshot.FormatSize(built.Size), "took", took.Round(time.Millisecond))
	case err == nil:
	case errors.Is(err, snapshot.ErrChanged):
		spec.Log.Debug("dropped a snapshot", "reason", err)
	case errors.Is(err, ErrUnsupported), errors.Is(err, errTooLarge):
		c.explain(spec, err.Error())
	case errors.Is(err, snapshot.ErrUnwritable):
		c.warnOfStore(err)
	default:
		spec.Log.Warn("could not build a snapshot, so it loads from its own files", "error", err)
	}
	if err != nil {
		c.backOff(src)
	}
	c.built.WithLabelValues(resultOf(built, err)).Inc()
}

// backOff keeps wakes from queueing a build of src for a while.
func (c *Cache) backOff(src *snapshot.Source) {
	now := time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.notBefore, func(_ snapshot.Stamp, until time.Time) bool { return now.After(until) })
	c.notBefore[src.Stamp] = now.Add(c.pace.retry)
}

// A Baker builds snapshots on request, at normal priority. It holds them until it is
// closed, so that a later one cannot push an earlier one out of the store.
type Baker struct {
	helper *child
	held   []*snapshot.Entry
}

// NewBaker returns a baker, which is not safe for concurrent use.
func (c *Cache) NewBaker() *Baker { return &Baker{helper: c.newChild(false)} }

// Bake sees that a model has a sound snapshot, whatever became of earlier attempts.
func (k *Baker) Bake(ctx context.Context, b *Backend, spec backend.Spec) (Built, error) {
	src, err := b.Source(ctx, spec)
	if err != nil {
		return Built{}, err
	}
	if err := b.prepare(ctx, spec, src); err != nil {
		return Built{}, err
	}
	built, err := b.build(ctx, k.helper, spec, src)
	if err != nil {
		return Built{}, err
	}
	entry, err := b.cache.store.Find(ctx, src)
	if err != nil {
		return Built{}, err
	}
	entry.Touch()
	k.held = append(k.held, entry)
	return built, nil
}

// prepare calls the recipe's Prepare, unless there is nothing to build.
func (b *Backend) prepare(ctx context.Context, spec backend.Spec, src *snapshot.Source) error {
	recipe, err := b.inner.Recipe(ctx, spec)
	if err != nil || recipe.Prepare == nil {
		return err
	}
	if entry, err := b.cache.store.Find(ctx, src); err == nil {
		entry.Release()
		return nil
	}
	return recipe.Prepare(ctx)
}

// Close ends the baker's process and its holds.
func (k *Baker) Close() {
	k.helper.stop()
	for _, entry := range k.held {
		entry.Release()
	}
}
