package lifecycle

import (
	"context"
	"iter"
	"log/slog"
	"slices"
	"sync/atomic"

	"neso/internal/llm"
	"neso/internal/observe"
	"neso/internal/pb"
	"neso/internal/repository"
	"neso/internal/sched/ensemble"
	"neso/internal/signature"
)

// A model is the manager's entry for one id, and so is called e throughout. It is awake
// if its offers are loaded, asleep if they are not, and neither if it has none.
type model struct {
	id       id
	log      *slog.Logger
	turn     semaphore    // held across a change, so that changes do not interleave
	lastUsed atomic.Int64 // a time.Duration since the manager's epoch

	// For the response cache: the changes to its offers, and whether one has needed an identity.
	swaps      atomic.Uint64
	identified atomic.Bool

	// Written under both the turn and the manager's lock, so either will do for reading.
	plan   *plan    // what the offers came from
	offers []*Offer // ascending

	// Under the manager's lock.
	notes    map[int64]Status // about versions that are not offered, or infer.Latest
	changing bool             // versions are being opened, so those it has must not be evicted
	waking   *waking
	seen     repository.Stamp // of its folder when it was last read, in OnDemand
	stuck    bool             // its last wake failed, so it is not to be called ready
	waiters  int              // requests that wait for the wake; they get to run before an eviction
	draining []*Version       // out of the offers, and finishing what they have; oldest first
	awaits   []*model         // those whose loads this one's load waits for
	urgers   int              // callers that hold memory while they wait for it; see urge
	urgent   chan struct{}    // closed while there are urgers

	// Under the turn.
	lastFailure failure
	digests     repository.Digests
	// proven is the last plan that loaded. Its terms outlast a folder that goes
	// missing for a while, and a wake falls back on it.
	proven *plan
}

// An Offer is a version that clients may ask for, whether it is in memory or
// not. Its exported fields do not change. Those after Number are nil if the
// version has never been loaded.
type Offer struct {
	Name      string
	Number    int64
	Config    *pb.ModelConfig
	Signature *signature.Signature
	Stats     *observe.ModelStats
	Language  *llm.Traits // nil too if it is not a language model

	key    key
	labels map[string][]string // by output, for ensembles to inherit
	traits ensemble.Traits
	size   atomic.Int64 // the bytes that it took just after its last load
	// loaded is nil while the model sleeps. It is under the manager's lock.
	loaded *Version

	identity identity
}

func (e *model) awake() bool { return len(e.offers) > 0 && e.offers[0].loaded != nil }

// standing returns the terms that still apply to the model's folder.
func (e *model) standing() terms {
	if e.proven == nil || e.proven.terms.scratch {
		return terms{}
	}
	return e.proven.terms
}

func (e *model) offerOf(number int64) *Offer {
	if at := slices.IndexFunc(e.offers, func(o *Offer) bool { return o.Number == number }); at >= 0 {
		return e.offers[at]
	}
	return nil
}

// versions yields what is loaded. The manager's lock must be held.
func (e *model) versions() iter.Seq[*Version] {
	return func(yield func(*Version) bool) {
		for _, offer := range e.offers {
			if offer.loaded != nil && !yield(offer.loaded) {
				return
			}
		}
	}
}

// versionWith returns the loaded version that has the weights, or nil. The manager's lock must be held.
func (e *model) versionWith(w *weights) *Version {
	for v := range e.versions() {
		if v.weights == w {
			return v
		}
	}
	return nil
}

func (e *model) note(version int64, state State, reason string) {
	e.notes[version] = Status{Name: e.id.name, Version: version, State: state, Reason: reason}
}

func (e *model) dropNote(version int64) {
	if delete(e.notes, version); len(e.notes) == 0 {
		e.notes = map[int64]Status{} // an emptied map keeps its slots
	}
}

// all yields every model. The manager's lock must be held.
func (m *Manager) all() iter.Seq[*model] {
	return func(yield func(*model) bool) {
		for _, sameName := range m.models {
			for _, e := range sameName {
				if !yield(e) {
					return
				}
			}
		}
	}
}

// change runs act in a model's turn, which it waits for until ctx ends.
func (m *Manager) change(ctx context.Context, model id, act func(*model) error) error {
	e := m.register(model)
	m.mu.Lock()
	if m.closed {
		m.mu.Unlock()
		return errClosed(model.name)
	}
	m.tasks.Add(1)
	m.mu.Unlock()
	defer m.tasks.Done()
	if err := e.turn.acquire(ctx); err != nil {
		return err
	}
	defer e.turn.release()
	return act(e)
}

// register returns the model of an id, which it adds if need be.
func (m *Manager) register(wanted id) *model {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, e := range m.models[wanted.name] {
		if e.id == wanted {
			return e
		}
	}
	e := &model{id: wanted, log: m.opts.Log.With("model", wanted.name), turn: make(semaphore, 1), notes: map[int64]Status{}, urgent: make(chan struct{})}
	if wanted.namespace != "" {
		e.log = e.log.With("namespace", wanted.namespace)
	}
	m.models[wanted.name] = append(m.models[wanted.name], e)
	return e
}
