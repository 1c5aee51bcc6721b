// Package snapshot keeps the results of slow loads on disk, for any process of the
// same user to map. It owns keys, commits, locks and pruning, and knows no backend.
//
// The store is a cache: whatever is damaged, foreign or missing is built again.
// docs/snapshots.md describes the files.
package snapshot

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
)

// format numbers the arrangement of the files, the manifest and the making of keys.
// Each format has a folder of its own, so old and new binaries can share a store.
const format = 1

// The parts of a format's folder.
const (
	entriesDir  = "entries"  // SKETCH/DIGEST.NONCE/: committed snapshots
	buildingDir = "building" // DIGEST/: a build's lock and its work
	knownDir    = "known"    // STAMP: a link whose target is the key of those files
	refusedDir  = "refused"  // STAMP: why those files have no snapshot
	tallyFile   = "tally"    // at least the bytes in entries, which spares commits a scan
)

var (
	// ErrUntrusted is a store in which someone else could plant a snapshot.
	ErrUntrusted = errors.New("the snapshot store is not private")
	// ErrUnwritable is a store that is full or read-only.
	ErrUnwritable = errors.New("the snapshot store is full or read-only")
	// ErrMiss says that no entry matches.
	ErrMiss = errors.New("no snapshot")
	// ErrDamaged is an entry that is not what its builder committed.
	ErrDamaged = errors.New("damaged snapshot")
	// ErrChanged says that a model's files changed while they were being read.
	ErrChanged = errors.New("the model's files changed meanwhile")
)

// Options configure a store.
type Options struct {
	// Dir is the store's folder. Empty means neso/snapshots in the user's cache.
	Dir string
	// MaxSize bounds the bytes of all entries. Zero means no bound but the disk's.
	MaxSize int64
	// BeingWritten, if set, reports whether a file in a folder is open for writing.
	// Such a file can change without its times changing.
	BeingWritten func(dir string) bool `json:"-"`
	// VerifyBefore asks the store's users to Verify an entry before they use it.
	VerifyBefore bool
	// Count, if set, gets the events of Store.Count.
	Count func(Event) `json:"-"`
}

// A Store is safe for concurrent use, as is its folder by many processes. Finding
// an entry never waits for another process.
type Store struct {
	opts Options
	root string // this format's folder

	mu      sync.Mutex
	keys    map[Stamp]Key
	checked map[Key]*checked
	bad     map[string]bool // entries set aside here, which a read-only store still has
	tidied  bool            // whether this process has scanned the store

	mentioned map[string]bool
}

// Open returns a store, without touching the disk. The first build makes its folder.
func Open(opts Options) (*Store, error) {
	if opts.Dir == "" {
		cache, err := os.UserCacheDir()
		if err != nil {
			return nil, fmt.Errorf("no folder for snapshots: %w; name one with --snapshot-dir", err)
		}
		opts.Dir = filepath.Join(cache, "neso", "snapshots")
	}
	var err error
	if opts.Dir, err = filepath.Abs(opts.Dir); err != nil {
		return nil, err
	}
	return &Store{
		opts: opts, root: filepath.Join(opts.Dir, fmt.Sprint("v", format)),
		keys: map[Stamp]Key{}, checked: map[Key]*checked{}, bad: map[string]bool{},
	}, nil
}

// Options returns the options in effect, in which Dir is absolute.
func (s *Store) Options() Options { return s.opts }

func (s *Store) path(parts ...string) string {
	return filepath.Join(s.root, filepath.Join(parts...))
}

// trust refuses a store that another user controls. One that does not exist passes,
// so every operation asks again.
func (s *Store) trust() error {
	for _, dir := range []string{s.opts.Dir, s.root} {
		info, err := os.Stat(dir)
		if errors.Is(err, fs.ErrPermission) {
			return fmt.Errorf("%w; to share a store that root has built, run 'chmod -R a+rX' on it", err)
		}
		if err != nil {
			return nil // nothing there to trust, and writing says why
		}
		if err := checkPrivate(dir, info); err != nil {
			return fmt.Errorf("%w: %w; run 'chmod go-w' or 'chown' on it, or name a new folder with --snapshot-dir", ErrUntrusted, err)
		}
	}
	return nil
}

// Prepare makes the store's folders, and checks that builds can write there.
func (s *Store) Prepare() error {
	if err := s.trust(); err != nil {
		return err
	}
	for _, part := range []string{entriesDir, buildingDir, knownDir, refusedDir} {
		if err := os.MkdirAll(s.path(part), 0o700); err != nil {
			return fmt.Errorf("%w: %w", ErrUnwritable, err)
		}
	}
	if err := checkWritable(s.path(buildingDir)); err != nil {
		return fmt.Errorf("%w: %w", ErrUnwritable, err)
	}
	return s.trust() // someone else may have made the folder first
}

// names lists a folder in no order. One that cannot be read is empty.
func names(dir string) []string {
	f, err := os.Open(dir)
	if err != nil {
		return nil
	}
	defer f.Close()
	all, _ := f.Readdirnames(0)
	return all
}

// FormatSize writes a number of bytes for people.
func FormatSize(bytes int64) string {
	if bytes < 1<<10 {
		return fmt.Sprintf("%d B", bytes)
	}
	value, units := float64(bytes)/(1<<10), "KMGT"
	for value >= 1<<10 && len(units) > 1 {
		value, units = value/(1<<10), units[1:]
	}
	return fmt.Sprintf("%.1f %ciB", value, units[0])
}
