// Package artifacts is the server's side of neso.snapshot. The worker writes and maps
// the files, and the server keys, commits, holds and checks them. Trouble with the
// store never fails a call: the worker is told to use what it builds.
package artifacts

import (
	"context"
	"errors"
	"strings"
	"sync"
	"syscall"
	"time"

	"neso/internal/backend"
	"neso/internal/config"
	"neso/internal/snapshot"
	"neso/internal/worker"
)

// A model is the snapshots of one open model version.
type model struct {
	store         *snapshot.Store // nil if it has none
	spec          backend.Spec
	environmentID string
	opened        time.Time
	life          context.Context // ends at release
	running       sync.WaitGroup
	finding       sync.Mutex // so that instances which start together report damage once

	mu     sync.Mutex
	held   map[string]*snapshot.Entry // by the folder that workers were given
	builds map[string]*build          // likewise, those that a worker is writing
}

// Methods returns the calls that a model's workers make for neso.snapshot. store is nil
// if snapshots are off. Call release after the workers have closed.
func Methods(store *snapshot.Store, spec backend.Spec, environmentID string) (methods worker.Methods, release func()) {
	life, end := context.WithCancel(context.Background())
	m := &model{
		spec: spec, environmentID: environmentID, opened: time.Now(), life: life,
		held: map[string]*snapshot.Entry{}, builds: map[string]*build{},
	}
	if config.OwnSettings(spec.Config).Snapshot {
		m.store = store
	}
	methods = worker.Methods{
		"snapshot_open":   worker.Handle(m.open),
		"snapshot_commit": worker.Handle(m.commit),
		"snapshot_reject": worker.Handle(m.reject),
	}
	return methods, func() {
		m.mu.Lock()
		end()
		m.mu.Unlock()
		m.running.Wait()
	}
}

type openArgs struct {
	Key string `json:"key"`
	// Code is the file that defines the build function, if there is one.
	Code string `json:"code"`
	// Changes are the digests, by module, of code outside the model that differs from
	// what an earlier entry was built with.
	Changes map[string][]string `json:"changes"`
}

// A place is a folder to load from or, with Build, to fill and then commit.
type place struct {
	Dir   string `json:"dir"`
	Build bool   `json:"build"`
}

// A report is how a worker got on with a place.
type report struct {
	Dir string `json:"dir"`
	// Abandoned is set if the build function raised, which is the model's to report.
	Abandoned bool          `json:"abandoned"`
	Error     string        `json:"error"`
	Errno     syscall.Errno `json:"errno"`
	// Passing is set if the error is the machine's, and not the result's.
	Passing bool `json:"passing"`
}

// open returns a place, or nil if the worker should do without.
func (m *model) open(ctx context.Context, args openArgs) (any, error) {
	if m.store == nil {
		return nil, nil
	}
	src, err := m.source(args)
	if err != nil {
		m.store.Count(snapshot.Missed)
		m.warn(args.Key, m.spec.VersionDir+err.Error(), err)
		return nil, nil
	}
	entry, err := m.find(ctx, src, args.Key)
	if err != nil {
		b := m.begin(ctx, args, src)
		select {
		case dir := <-b.writable:
			m.store.Count(snapshot.Missed)
			return place{dir, true}, nil
		case <-b.done:
		}
		if b.dir == "" {
			m.store.Count(snapshot.Missed)
			return nil, nil
		}
		m.store.Count(snapshot.Hit)
		return place{Dir: b.dir}, nil
	}
	m.store.Count(snapshot.Hit)
	m.spec.Log.Debug("opened a snapshot", "key", args.Key, "dir", entry.Dir())
	return place{Dir: m.hold(entry, args.Key)}, nil
}

var errCodeChanged = errors.New("the model's code has changed since it was loaded")

// source fails if a worker's code may be older than the files that would name its result.
func (m *model) source(args openArgs) (*snapshot.Source, error) {
	recipe, err := m.recipe(args)
	if err != nil {
		return nil, err
	}
	src, err := recipe.Stat()
	if err != nil {
		return nil, err
	}
	for _, path := range src.ChangedSince(m.opened) {
		if strings.HasSuffix(path, ".py") {
			return nil, errCodeChanged
		}
	}
	return src, nil
}

func (m *model) find(ctx context.Context, src *snapshot.Source, key string) (*snapshot.Entry, error) {
	m.finding.Lock()
	defer m.finding.Unlock()
	entry, err := m.store.Find(ctx, src)
	if err == nil && m.store.Options().VerifyBefore {
		if err = entry.Verify(ctx); err != nil {
			entry.Release()
		}
	}
	if errors.Is(err, snapshot.ErrDamaged) {
		m.reportDamage(key, err)
	}
	return entry, err
}

// reject sets aside an entry that a worker could not load.
func (m *model) reject(_ context.Context, r report) (any, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	entry := m.held[r.Dir]
	if entry == nil || entry.IsSetAside() {
		return nil, nil
	}
	delete(m.held, r.Dir)
	entry.SetAside()
	m.store.Count(snapshot.Damaged)
	m.spec.Log.Warn("set a snapshot aside, as it does not load; building it again", "error", r.Error)
	return nil, nil
}

func (m *model) reportDamage(key string, err error) {
	m.store.Count(snapshot.Damaged)
	m.spec.Log.Warn("set a snapshot aside; building it again", "key", key, "error", err)
}

// warn speaks once of a topic, however many instances and wakes meet it.
func (m *model) warn(key, topic string, err error) {
	if m.store.FirstMention(topic) {
		m.spec.Log.Warn("neso.snapshot cannot keep a result, so each worker builds its own", "key", key, "error", err)
	}
}
