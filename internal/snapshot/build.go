package snapshot

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// growth is the room that a build is expected to need, as a multiple of its source:
// a snapshot may hold the weights both as they are and packed, and be written twice.
// A compact one has them once, and perhaps once more on the way.
const growth, compactGrowth = 4, 2

// A Build says how to make one entry.
type Build struct {
	Label
	// Recipe is called before and after Write, since the list of files may itself
	// come from a file that changes.
	Recipe func() (Recipe, error)
	// Write fills an empty folder.
	Write func(dir string) error
	// Compact says that the entry will be no larger than its source.
	Compact bool
}

// Build commits an entry, unless a sound one exists or another process commits it
// first. It holds the entry for the caller, and reports whether it made it. A
// process that is killed at any point leaves the whole entry or none.
func (s *Store) Build(ctx context.Context, b Build) (e *Entry, made bool, err error) {
	if err := s.trust(); err != nil {
		return nil, false, err
	}
	unwritable := s.Prepare() // which matters only if there is something to write
	recipe, src, key, err := s.resolve(ctx, b)
	if err != nil {
		return nil, false, err
	}
	if e := s.sound(ctx, key); e != nil {
		return e, false, nil
	}
	if unwritable != nil {
		return nil, false, unwritable
	}

	work := s.path(buildingDir, key.digest)
	l, err := lockDir(ctx, work)
	if err != nil {
		return nil, false, classify(err)
	}
	defer l.release()
	defer os.RemoveAll(work)
	if e := s.sound(ctx, key); e != nil {
		return e, false, nil
	}
	for _, leftover := range names(work) {
		_ = os.RemoveAll(filepath.Join(work, leftover))
	}
	room := growth * src.Size
	if b.Compact {
		room = compactGrowth * src.Size
	}
	if err := s.admit(ctx, src.Size, room, nil); err != nil {
		return nil, false, classify(err)
	}

	entry := filepath.Join(work, key.digest+"."+strings.ToLower(rand.Text()[:8]))
	m := manifest{Format: format, Digest: key.digest, Label: b.Label, Built: time.Now().UTC(), Facts: recipe.Facts}
	if err := os.MkdirAll(filepath.Join(entry, filesDir), 0o700); err != nil {
		return nil, false, classify(err)
	}
	if err = b.Write(filepath.Join(entry, filesDir)); err == nil {
		err = m.seal(ctx, entry)
	} else if full := classify(allocate(filepath.Join(work, "probe"), room+bufferSize)); errors.Is(full, ErrUnwritable) {
		// A native library's error does not say that it ran out of room.
		return nil, false, full
	}
	if _, after, afterKey, lost := s.resolve(ctx, b); lost != nil || after.Stamp != src.Stamp || afterKey != key {
		return nil, false, errors.Join(ErrChanged, ctx.Err())
	}
	if err != nil {
		return nil, false, classify(err)
	}
	err = s.admit(ctx, totalSize(m.Files), 0, func() (err error) {
		e, err = s.commit(ctx, key, entry)
		return err
	})
	if err != nil {
		return nil, false, classify(err)
	}
	_ = os.Remove(s.path(refusedDir, string(src.Stamp)))
	return e, true, nil
}

func (s *Store) resolve(ctx context.Context, b Build) (recipe Recipe, src *Source, key Key, err error) {
	if recipe, err = b.Recipe(); err != nil {
		return recipe, nil, key, err
	}
	if src, err = recipe.Stat(); err != nil {
		return recipe, nil, key, err
	}
	key, err = s.key(ctx, src, true)
	return recipe, src, key, err
}

// sound returns a key's entry if every byte of it is right.
func (s *Store) sound(ctx context.Context, key Key) *Entry {
	e, err := s.find(ctx, key)
	if err != nil {
		return nil
	}
	if e.Verify(ctx) != nil {
		e.Release()
		return nil
	}
	return e
}

// commit runs under the store's lock, so nothing prunes the entry before it is held.
func (s *Store) commit(ctx context.Context, key Key, entry string) (*Entry, error) {
	parent := s.path(entriesDir, key.sketch)
	if err := os.MkdirAll(parent, 0o700); err != nil {
		return nil, err
	}
	path := filepath.Join(parent, filepath.Base(entry))
	if err := os.Rename(entry, path); err != nil {
		return nil, err
	}
	if err := errors.Join(syncDir(parent), syncDir(filepath.Dir(parent))); err != nil {
		return nil, err
	}
	return s.hold(ctx, key, path, nil)
}

// classify marks the errors that are the disk's and not the model's.
func classify(err error) error {
	if isUnwritable(err) && !errors.Is(err, ErrUnwritable) {
		return fmt.Errorf("%w: %w", ErrUnwritable, err)
	}
	return err
}
