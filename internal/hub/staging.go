package hub

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/gofrs/flock"

	"neso/internal/infer"
	"neso/internal/repository"
)

const (
	lockFile = "lock"
	// partsDir has the version of its layout in its name.
	partsDir     = "parts-1"
	lockInterval = 100 * time.Millisecond
)

// A staging is the hidden folder where one model's next version is gathered. One
// process holds it at a time. It keeps downloads, whole or not, until they are committed.
type staging struct {
	dir  string
	lock *flock.Flock
}

// holdStaging waits for any other pull of the model.
func holdStaging(ctx context.Context, model repository.Model, say func(string)) (*staging, error) {
	if err := os.MkdirAll(model.Repository, 0o755); err != nil {
		return nil, fmt.Errorf("cannot make the model repository: %w", err)
	}
	for told := false; ; {
		dir, err := repository.PullStaging(model)
		if err != nil {
			return nil, err
		}
		s := &staging{dir, flock.New(filepath.Join(dir, lockFile), flock.SetFlag(os.O_CREATE|os.O_RDWR), flock.SetPermissions(0o666))}
		// ErrExist means that the last holder removed it in the midst of this call.
		if err := os.MkdirAll(dir, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
			return nil, fmt.Errorf("cannot write to the model repository: %w", err)
		}
		switch held, err := s.tryLock(); {
		case err != nil:
			return nil, fmt.Errorf("cannot lock %s: %w", infer.Quote(dir), err)
		case held:
			if err := errors.Join(os.RemoveAll(s.versionDir()), os.MkdirAll(filepath.Join(dir, partsDir), 0o755)); err != nil {
				s.release(false)
				return nil, err
			}
			return s, nil
		case !told:
			say("Waiting for another pull of " + infer.Quote(model.Name))
			told = true
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(lockInterval):
		}
	}
}

// tryLock fails to hold a lock file that its last holder has removed meanwhile.
func (s *staging) tryLock() (bool, error) {
	if locked, err := s.lock.TryLock(); errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if !locked {
		return false, err
	}
	held, heldErr := s.lock.Stat()
	named, namedErr := os.Stat(s.lock.Path())
	if heldErr != nil || namedErr != nil || !os.SameFile(held, named) {
		return false, s.lock.Unlock()
	}
	return true, nil
}

// release removes the folder, unless it has downloads that are to be kept.
func (s *staging) release(keepParts bool) (kept bool) {
	defer s.lock.Close()
	_ = os.RemoveAll(s.versionDir())
	parts, _ := os.ReadDir(filepath.Join(s.dir, partsDir))
	if keepParts && slices.ContainsFunc(parts, func(e fs.DirEntry) bool { return sizeOf(filepath.Join(s.dir, partsDir, e.Name())) > 0 }) {
		return true
	}
	// The lock goes last: from then on the folder may be another process's.
	_ = os.RemoveAll(filepath.Join(s.dir, partsDir))
	_ = os.Remove(s.lock.Path())
	_ = os.Remove(s.dir)
	return false
}

func (s *staging) versionDir() string { return filepath.Join(s.dir, repository.ArchiveVersionDir) }

// part is where an item is downloaded. Only the same content is ever resumed there.
func (s *staging) part(i item) string {
	return filepath.Join(s.dir, partsDir, fmt.Sprintf("%x", sha256.Sum256([]byte(i.digest()+"/"+i.Name))))
}

// prune frees what an earlier pull of other files left.
func (s *staging) prune(keep []item) {
	parts, _ := os.ReadDir(filepath.Join(s.dir, partsDir))
	for _, e := range parts {
		path := filepath.Join(s.dir, partsDir, e.Name())
		if !slices.ContainsFunc(keep, func(i item) bool { return s.part(i) == path }) {
			_ = os.Remove(path)
		}
	}
}

func sizeOf(path string) int64 {
	info, err := os.Stat(path)
	if err != nil {
		return 0
	}
	return info.Size()
}

// assemble makes the version's folder from the downloads, and from the files of other
// versions in found.
func (s *staging) assemble(items []item, found map[string]string, record []byte) error {
	dirs := map[string]bool{s.versionDir(): true}
	for _, i := range items {
		for dir := filepath.Dir(filepath.Join(s.versionDir(), i.Name)); !dirs[dir]; dir = filepath.Dir(dir) {
			dirs[dir] = true
		}
	}
	for dir := range dirs {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
	}
	if err := create(filepath.Join(s.versionDir(), recordFile), func(out *os.File) error {
		_, err := out.Write(record)
		return err
	}); err != nil {
		return err
	}
	for _, i := range items {
		var err error
		if to := filepath.Join(s.versionDir(), i.Name); found[i.Name] == "" {
			err = os.Rename(s.part(i), to)
		} else {
			err = copyFile(found[i.Name], to)
		}
		if err != nil {
			return err
		}
	}
	for dir := range dirs {
		if err := syncDir(dir); err != nil {
			return err
		}
	}
	return nil
}

// disassemble takes the downloads back from a version that was not committed.
func (s *staging) disassemble(items []item, found map[string]string) {
	for _, i := range items {
		if found[i.Name] == "" {
			_ = os.Rename(filepath.Join(s.versionDir(), i.Name), s.part(i))
		}
	}
}

// copyFile shares blocks where the file system can. A hard link would change the
// original's ctime, and a server would reload its version.
func copyFile(from, to string) error {
	in, err := os.Open(from)
	if err != nil {
		return err
	}
	defer in.Close()
	return create(to, func(out *os.File) error {
		_, err := io.Copy(out, in)
		return err
	})
}

func create(path string, fill func(*os.File) error) error {
	out, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	defer out.Close()
	if err := fill(out); err != nil {
		return err
	}
	return out.Sync()
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}
