package snapshotted

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"neso/internal/backend"
	"neso/internal/snapshot"
)

// convert opens a model that needs a snapshot and did not open from one, because of
// cause. tried is the entry that would not open, or nil if none was found.
func (b *Backend) convert(ctx context.Context, spec backend.Spec, src *snapshot.Source, tried *snapshot.Entry, cause error) (backend.Model, error) {
	c := b.cache
	if tried != nil {
		// With no other way to open the model, only the checksums can blame the snapshot.
		damage := tried.Verify(ctx)
		if !errors.Is(damage, snapshot.ErrDamaged) {
			return nil, cause
		}
		c.reportDamage(spec.Log, damage)
		c.evacuate(tried.ID())
	}
	c.misses.Inc()
	if err := c.store.Prepare(); err != nil {
		return b.storeless.open(ctx, b.inner, spec, err)
	}

	spec.Log.Info("converting into a snapshot; the load waits for that, and later ones will not", "size", snapshot.FormatSize(src.Size))
	began, helper := time.Now(), c.newChild(false)
	built, err := b.build(ctx, helper, spec, src)
	helper.stop()
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	c.built.WithLabelValues(resultOf(built, err)).Inc()
	switch {
	case errors.Is(err, snapshot.ErrUnwritable), errors.Is(err, errTooLarge):
		return b.storeless.open(ctx, b.inner, spec, err)
	case err != nil:
		return nil, fmt.Errorf("cannot convert it: %w", err)
	case built.Fresh:
		spec.Log.Info("built a snapshot", "size", snapshot.FormatSize(built.Size), "took", time.Since(began).Round(time.Millisecond))
	}

	var m backend.Model
	entry, err := c.find(ctx, src)
	if err != nil {
		err = fmt.Errorf("it was converted, but the result cannot be used: %w; load it again", err)
	} else if m, err = b.openEntry(ctx, spec, src, entry); err != nil {
		entry.Release()
	}
	if errors.Is(err, snapshot.ErrDamaged) || errors.Is(err, snapshot.ErrMiss) {
		return nil, backend.Interrupted(err) // something got at it since the commit
	}
	return m, err
}

// storeless converts models for which the store cannot be used. The zero value is ready.
type storeless struct {
	warned sync.Map // of version folders, so that wakes do not repeat the warning
}

func (s *storeless) open(ctx context.Context, b backend.Backend, spec backend.Spec, reason error) (backend.Model, error) {
	if _, again := s.warned.LoadOrStore(spec.VersionDir, true); !again {
		spec.Log.Warn("cannot keep its conversion, so every load waits for a new one", "reason", reason)
	}
	return b.(backend.Converter).OpenConverted(ctx, spec) // no other returns ErrNeedsSnapshot
}

// ErrOff is why a server without snapshots cannot keep a conversion.
var ErrOff = errors.New("snapshots are off")

// WithoutStore returns b for a server that has no snapshots.
func WithoutStore(b backend.Backend) backend.Backend {
	if _, ok := b.(backend.Converter); ok {
		return &unstored{Backend: b}
	}
	return b
}

type unstored struct {
	backend.Backend
	storeless storeless
}

func (u *unstored) Open(ctx context.Context, spec backend.Spec) (backend.Model, error) {
	m, err := u.Backend.Open(ctx, spec)
	if errors.Is(err, backend.ErrNeedsSnapshot) {
		return u.storeless.open(ctx, u.Backend, spec, ErrOff)
	}
	return m, err
}
