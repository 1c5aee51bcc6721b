package snapshot

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// smallFile is the most that is checksummed before use. It takes about a millisecond.
const smallFile = 8 << 20

// An Entry is a snapshot that no process will delete until Release.
type Entry struct {
	store *Store
	lock  *lock
	*checked

	mu   sync.Mutex
	seen []identity // the state as Recheck last passed it
}

// checked is what this process has learnt of an entry, so that it is learnt once.
type checked struct {
	key   Key
	path  string
	files []File
	// state is of the manifest and the files. Should it change, all is checked again.
	state    []identity
	verified atomic.Bool // the large files too
}

// Find returns the entry for a source, with its sizes and its small files' checksums
// checked. The error is ErrMiss if there is none, and ErrDamaged if it had to be
// set aside.
func (s *Store) Find(ctx context.Context, src *Source) (*Entry, error) {
	if err := s.trust(); err != nil {
		return nil, err
	}
	key, err := s.key(ctx, src, false)
	if err != nil {
		return nil, err
	}
	return s.find(ctx, key)
}

func (s *Store) find(ctx context.Context, key Key) (*Entry, error) {
	s.mu.Lock()
	prior := s.checked[key]
	s.mu.Unlock()
	if prior != nil {
		if e, err := s.hold(ctx, key, prior.path, prior); !errors.Is(err, ErrMiss) {
			return e, err
		}
	}
	for _, path := range s.candidates(key) {
		if e, err := s.hold(ctx, key, path, nil); !errors.Is(err, ErrMiss) {
			return e, err
		}
	}
	return nil, ErrMiss
}

// candidates lists a key's folders. Each build has its own, so that one set aside
// can stay in place for those who have it open.
func (s *Store) candidates(key Key) (paths []string) {
	for _, name := range names(s.path(entriesDir, key.sketch)) {
		if strings.HasPrefix(name, key.digest+".") {
			paths = append(paths, s.path(entriesDir, key.sketch, name))
		}
	}
	return paths
}

func (s *Store) hold(ctx context.Context, key Key, path string, prior *checked) (*Entry, error) {
	if s.isBad(path) {
		return nil, ErrMiss
	}
	l, err := tryLock(path, shared)
	if errors.Is(err, errLocked) || errors.Is(err, fs.ErrNotExist) {
		return nil, ErrMiss // it is being deleted
	}
	if err != nil {
		return nil, err
	}
	c, err := check(ctx, key, path, prior)
	if err != nil {
		l.release()
		if errors.Is(err, ErrDamaged) {
			s.setAside(path)
		}
		return nil, err
	}
	s.mu.Lock()
	s.checked[key] = c
	s.mu.Unlock()
	return &Entry{store: s, lock: l, checked: c, seen: c.state}, nil
}

func check(ctx context.Context, key Key, path string, prior *checked) (*checked, error) {
	if prior != nil {
		if state, err := stateOf(path, prior.files); err == nil && slices.Equal(state, prior.state) {
			return prior, nil
		}
	}
	m, err := readManifest(path, key.digest)
	if err != nil {
		return nil, err
	}
	c := &checked{key: key, path: path, files: m.Files}
	if c.state, err = stateOf(path, m.Files); err != nil {
		return nil, err
	}
	small := slices.DeleteFunc(slices.Clone(m.Files), func(f File) bool { return f.Size > smallFile })
	return c, VerifyFiles(ctx, c.Dir(), small)
}

// stateOf checks all that can be checked without reading.
func stateOf(entry string, files []File) ([]identity, error) {
	info, err := os.Lstat(filepath.Join(entry, manifestFile))
	if err != nil {
		return nil, ErrMiss
	}
	state := append(make([]identity, 0, 1+len(files)), identify(info))
	for _, file := range files {
		info, err := os.Lstat(filepath.Join(entry, filesDir, file.Name))
		if err != nil {
			return nil, readFailure(err)
		}
		if !info.Mode().IsRegular() || info.Size() != file.Size {
			return nil, damaged("%s has %d bytes, not %d", file.Name, info.Size(), file.Size)
		}
		if err := checkPrivate(file.Name, info); err != nil {
			return nil, damaged("%w", err)
		}
		state = append(state, identify(info))
	}
	return state, nil
}

// ID names this build of the entry, as Info does.
func (c *checked) ID() string { return filepath.Base(c.path) }

// Dir holds the files that the backend wrote.
func (c *checked) Dir() string { return filepath.Join(c.path, filesDir) }

// Size is the bytes of those files.
func (c *checked) Size() int64 { return totalSize(c.files) }

// Unverified lists the files whose checksums this process has yet to check.
func (c *checked) Unverified() []File {
	if c.verified.Load() {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(c.files), func(f File) bool { return f.Size <= smallFile })
}

// MarkVerified records that VerifyFiles has passed them.
func (c *checked) MarkVerified() { c.verified.Store(true) }

// Verify checks them now, and sets the entry aside if it is damaged.
func (e *Entry) Verify(ctx context.Context) error {
	err := VerifyFiles(ctx, e.Dir(), e.Unverified())
	if err == nil {
		e.MarkVerified()
	} else if errors.Is(err, ErrDamaged) {
		e.SetAside()
	}
	return err
}

// Touch records a use, which puts the entry last in line for pruning.
func (e *Entry) Touch() { _ = os.Chtimes(e.path, time.Time{}, time.Now()) }

// SetAside keeps the entry from being found again, and reports false if this process had
// done so before. Its files stay in place until nobody holds it. It may be called after Release.
func (e *Entry) SetAside() bool { return e.store.setAside(e.path) }

// IsSetAside reports whether this process has set the entry aside.
func (e *Entry) IsSetAside() bool { return e.store.isBad(e.path) }

// Recheck fails if the entry has been set aside, by any process, or changed since it was found.
// It reads the files that have been touched, and no others: a chmod or a new link is no damage.
func (e *Entry) Recheck(ctx context.Context) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	state, err := stateOf(e.path, e.files)
	if errors.Is(err, ErrMiss) {
		return damaged("another process has set it aside or deleted it")
	} else if err != nil {
		return err
	}
	var touched []File
	for i, file := range e.files {
		if state[1+i] != e.seen[1+i] {
			touched = append(touched, file)
		}
	}
	if err = VerifyFiles(ctx, e.Dir(), touched); err == nil {
		e.seen = state
	}
	return err
}

// Release ends the hold.
func (e *Entry) Release() { e.lock.release() }

func (s *Store) isBad(path string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.bad[path]
}

func (s *Store) setAside(path string) (first bool) {
	s.mu.Lock()
	first = !s.bad[path]
	s.bad[path] = true
	s.mu.Unlock()
	if os.Remove(filepath.Join(path, manifestFile)) == nil {
		_ = os.Remove(s.path(tallyFile)) // so that the next build scans, and deletes it
	}
	return first
}
