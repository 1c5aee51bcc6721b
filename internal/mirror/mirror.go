// Package mirror keeps, in a local folder, the part of a cloud model repository that a server needs.
//
// What the repository has is a listing in memory, and taking a new one changes no file. Only
// Fetch changes a model's folder, and only once all that it needs has arrived and been checked.
package mirror

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sync/singleflight"

	"neso/internal/bucket"
	"neso/internal/infer"
	"neso/internal/repository"
)

// Options configure every Mirror of a process.
type Options struct {
	// Dir holds the cache. If it is empty, the environment decides.
	Dir string
	// MaxSize is the bytes of one repository above which idle models' files go. Zero is no limit.
	MaxSize int64
	Log     *slog.Logger
}

// A Mirror is one repository. It is safe for concurrent use, but the calls of Outline
// and Fetch for one model must not overlap.
type Mirror struct {
	// WhenIdle, if set, runs remove unless the model's files are in use or may be changing. It must not wait.
	WhenIdle func(model string, remove func())

	bucket  *bucket.Bucket
	log     *slog.Logger
	maxSize int64

	cache, slot      string
	lock             *flock.Flock
	models, outlines tree

	refreshes  singleflight.Group
	downloaded atomic.Int64

	mu      sync.Mutex // guards the rest; never held across a request
	listed  map[string]*model
	skipped []repository.Skipped
	// down is why the last listing failed, or nil.
	down      error
	refreshed time.Time
	// discoveries counts those since discoveriesBegan.
	discoveries      int
	discoveriesBegan time.Time
	// failed has the models whose download may work if it is tried again, and retries counts the calls for that.
	failed  map[string]bool
	retries map[string]int
	usage   map[string]usage
}

// Open takes a place in the cache for a repository, until Close. It sends no request.
func Open(ctx context.Context, url string, opts Options) (*Mirror, error) {
	b, err := bucket.Open(ctx, url)
	if err != nil {
		return nil, infer.Invalidf("%w", err)
	}
	m := &Mirror{
		bucket: b, log: opts.Log.With("repository", b.String()), maxSize: opts.MaxSize,
		listed: map[string]*model{}, failed: map[string]bool{}, retries: map[string]int{}, usage: map[string]usage{},
	}
	if err := m.takeSlot(opts.Dir); err != nil {
		return nil, infer.Invalidf("model repository %s needs a folder for its downloads: %w; name one with --download-dir", m.URL(), err)
	}
	m.models, m.outlines = treeIn(m.slot, modelsTree), treeIn(m.slot, outlinesTree)
	_ = os.MkdirAll(m.Dir(), 0o700) // a failure shows at the first download
	for name, held := range m.models.all() {
		m.usage[name] = usage{held.size(), held.used}
	}
	unfinished, _ := os.ReadDir(m.models.staging) // there are usually none
	for _, entry := range unfinished {
		u := m.usage[entry.Name()]
		u.bytes += m.models.stagedSize(entry.Name())
		m.usage[entry.Name()] = u
	}
	return m, nil
}

// Close lets another process have the place, with what is in it.
func (m *Mirror) Close() {
	touch(m.lock.Path())
	_ = m.lock.Unlock()
}

// URL names the repository, and holds no secret.
func (m *Mirror) URL() string { return m.bucket.String() }

// Dir is the local repository. A model is there only once it has been fetched.
func (m *Mirror) Dir() string { return m.models.files }

// Place says where a model lies, or would.
func (m *Mirror) Place(name string) repository.Model {
	return repository.Model{Name: name, Dir: filepath.Join(m.Dir(), name), Repository: m.URL()}
}
