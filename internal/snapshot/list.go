package snapshot

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// Info describes an entry.
type Info struct {
	// ID names this build of the entry.
	ID   string
	Path string
	Label
	Size            int64
	Built, LastUsed time.Time
	// Problem says why it will not be used, as far as that shows without reading it.
	Problem error

	key Key
}

// errSetAside is the Problem of an entry that only waits to be deleted.
var errSetAside = errors.New("set aside")

// List describes the entries, least recently used first.
func (s *Store) List() ([]Info, error) {
	if err := s.trust(); err != nil {
		return nil, err
	}
	if _, err := os.ReadDir(s.path(entriesDir)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return slices.DeleteFunc(s.scan(), func(i Info) bool { return errors.Is(i.Problem, errSetAside) }), nil
}

func (s *Store) scan() (all []Info) {
	for _, sketch := range names(s.path(entriesDir)) {
		for _, id := range names(s.path(entriesDir, sketch)) {
			digest, _, _ := strings.Cut(id, ".")
			path := s.path(entriesDir, sketch, id)
			if stat, err := os.Lstat(path); err == nil && stat.IsDir() && isSum(sketch) && isSum(digest) {
				info := Info{ID: id, Path: path, LastUsed: stat.ModTime(), key: Key{sketch, digest}}
				info.read()
				all = append(all, info)
			}
		}
	}
	slices.SortFunc(all, func(a, b Info) int { return a.LastUsed.Compare(b.LastUsed) })
	return all
}

func (i *Info) read() {
	m, err := readManifest(i.Path, i.key.digest)
	if err == nil {
		i.Label, i.Built, i.Size = m.Label, m.Built, totalSize(m.Files)
		_, err = stateOf(i.Path, m.Files)
	}
	if i.Problem = err; err == nil {
		return
	}
	if errors.Is(err, ErrMiss) {
		i.Problem = errSetAside
	}
	i.Size = 0
	_ = filepath.Walk(filepath.Join(i.Path, filesDir), func(_ string, file fs.FileInfo, _ error) error {
		if file != nil && file.Mode().IsRegular() {
			i.Size += file.Size()
		}
		return nil
	})
}

// Serves returns the IDs of the entries for a source, without checking or using them.
func (s *Store) Serves(ctx context.Context, src *Source) (ids []string, err error) {
	key, err := s.key(ctx, src, false)
	if errors.Is(err, ErrMiss) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	for _, path := range s.candidates(key) {
		ids = append(ids, filepath.Base(path))
	}
	return ids, nil
}

// Verify reads all of an entry, and sets it aside if it is damaged.
func (s *Store) Verify(ctx context.Context, info Info) error {
	e, err := s.hold(ctx, info.key, info.Path, nil)
	if err != nil {
		return err
	}
	defer e.Release()
	return e.Verify(ctx)
}

// Size returns the bytes of all entries.
func (s *Store) Size() int64 {
	if size, ok := s.readTally(); ok {
		return size
	}
	return sizeOf(s.scan())
}

func sizeOf(entries []Info) (size int64) {
	for _, info := range entries {
		size += info.Size
	}
	return size
}
