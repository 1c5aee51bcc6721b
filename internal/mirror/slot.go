package mirror

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"neso/internal/bucket"
	"neso/internal/infer"
)

// The cache is DIR/neso-downloads-v1/REPOSITORY/SLOT. A process has its slot to itself, as it
// replaces and deletes files there, and copies from the other slots what they have already.
const (
	format     = 1
	cacheName  = "neso-downloads-v1"
	lockSuffix = ".lock"
	// abandonedAfter is how long a slot that nobody opens is kept.
	abandonedAfter = 14 * 24 * time.Hour
)

// mountVariables are Triton's places for downloads.
var mountVariables = map[string]string{
	bucket.S3: "TRITON_AWS_MOUNT_DIRECTORY", bucket.GCS: "TRITON_GCS_MOUNT_DIRECTORY", bucket.Azure: "TRITON_AZURE_MOUNT_DIRECTORY",
}

func (m *Mirror) takeSlot(given string) error {
	cache, err := m.makeCache(cmp.Or(given, os.Getenv(mountVariables[m.bucket.Scheme])))
	if err != nil {
		return err
	}
	m.cache = cache
	sum := sha256.Sum256([]byte(m.URL() + "\n" + m.bucket.Server))
	home := filepath.Join(cache, fmt.Sprintf("%s-%s-%x", m.bucket.Scheme, m.bucket.Bucket, sum[:8]))
	if err := os.MkdirAll(home, 0o700); err != nil {
		return err
	}
	for number, taken := 0, false; !taken; number++ {
		m.slot = filepath.Join(home, strconv.Itoa(number))
		m.lock = flock.New(m.slot + lockSuffix)
		if taken, err = m.lock.TryLock(); err != nil {
			return err
		}
	}
	touch(m.lock.Path())
	return nil
}

// makeCache falls back on the temporary folder only if none was asked for.
func (m *Mirror) makeCache(given string) (string, error) {
	if given != "" {
		return makePrivate(given)
	}
	usual, err := os.UserCacheDir()
	if err == nil {
		if usual, err = makePrivate(filepath.Join(usual, "neso")); err == nil {
			return usual, nil
		}
	}
	m.log.Warn("downloads go to the temporary folder; name a lasting one with --download-dir", "error", err)
	return makePrivate(os.TempDir())
}

// makePrivate sees that only this user can change the cache, whose files may be run as code.
func makePrivate(parent string) (string, error) {
	cache, err := filepath.Abs(filepath.Join(parent, cacheName))
	if err == nil {
		err = os.MkdirAll(cache, 0o700)
	}
	if err != nil {
		return "", err
	}
	info, err := os.Lstat(cache)
	if err != nil {
		return "", err
	}
	if !info.IsDir() || !isOurs(info) {
		return "", errors.New(infer.Quote(cache) + " is a link, or belongs to another user")
	}
	return cache, os.Chmod(cache, 0o700)
}

// removeAbandoned leaves the locks, since another process may be about to take one.
func removeAbandoned(cache string) {
	locks, _ := fs.Glob(os.DirFS(cache), "*/*"+lockSuffix) // the pattern is valid
	for _, name := range locks {
		lock := flock.New(filepath.Join(cache, name))
		if info, err := os.Stat(lock.Path()); err != nil || time.Since(info.ModTime()) < abandonedAfter {
			continue
		}
		if free, _ := lock.TryLock(); free {
			_ = os.RemoveAll(strings.TrimSuffix(lock.Path(), lockSuffix))
			_ = lock.Unlock()
		}
	}
}

// everySlot returns the models of each of the repository's slots, this one among them.
func (m *Mirror) everySlot() (trees []tree) {
	home := filepath.Dir(m.slot)
	entries, _ := os.ReadDir(home) // with none, there is nothing to copy
	for _, entry := range entries {
		if entry.IsDir() {
			trees = append(trees, treeIn(filepath.Join(home, entry.Name()), modelsTree))
		}
	}
	return trees
}

// touch records a use. A failure only makes the thing look older.
func touch(path string) { _ = os.Chtimes(path, time.Time{}, time.Now()) }
