package lifecycle

import (
	"context"

	"neso/internal/config"
	"neso/internal/infer"
	"neso/internal/repository"
)

// A Rehearsal is how one model's load went.
type Rehearsal struct {
	// Draft, Wanted and Skipped are from the model's folder. They are empty if that is at fault.
	Draft   *config.Draft
	Wanted  []int64
	Skipped []repository.Skipped
	// Offers are the versions that loaded. If there are none, Failure is the index's row.
	Offers  []*Offer
	Failure Status
}

// Rehearse takes the place of Start. It loads one of List's models, whatever the mode,
// and of the others only those that its load needs.
func (m *Manager) Rehearse(ctx context.Context, source repository.Model) (r Rehearsal) {
	defer context.AfterFunc(ctx, m.endLife)()
	wanted := m.folderOf(source).id
	if m.opts.Mode != OnDemand {
		m.host = summoner{m.host, m, m.register(wanted)}
	}
	err := m.change(ctx, wanted, func(e *model) error {
		f, err := m.relocate(wanted)
		if err != nil {
			return err
		}
		var p *plan
		if err = m.load(e, f, terms{}); err == nil {
			p = e.plan
		} else {
			p, _ = readPlan(&m.opts, f, terms{}) // the load has met any error in it
		}
		if p != nil {
			r.Draft, r.Wanted, r.Skipped = p.draft, p.wanted, p.skipped
		}
		m.mu.RLock()
		defer m.mu.RUnlock()
		r.Offers = e.offers
		for _, note := range e.notes {
			if note.Failed {
				r.Failure = note
			}
		}
		return err
	})
	if err != nil && !r.Failure.Failed {
		r.Failure = Status{Name: source.Name, Version: infer.Latest, State: Unavailable, Reason: err.Error(), Failed: true}
	}
	return r
}

// A summoner loads the models that a rehearsed one calls as it loads. A server may well
// have loaded them first, but does not see to it.
type summoner struct {
	Host
	m      *Manager
	caller *model
}

func (s summoner) summon(name string) {
	s.m.mu.RLock()
	known := len(s.m.models[name]) > 0
	s.m.mu.RUnlock()
	if f, err := s.m.locateFrom(s.caller.id.namespace, name); err == nil && !known {
		s.caller.log.Warn("it calls model " + infer.Quote(name) + " as it loads, which works only if that happens to load first; " +
			"call it later, or use --model-control-mode=on-demand")
		_ = s.m.loadMember(s.caller, f) // the call then fails, as it would on a server
	}
}

func (s summoner) Submit(r *infer.Request) error {
	s.summon(r.Model)
	return s.Host.Submit(r)
}

func (s summoner) Infer(r *infer.Request) (infer.Response, error) {
	s.summon(r.Model)
	return s.Host.Infer(r)
}

func (s summoner) ModelReady(name string, version int64) (bool, error) {
	if s.m.opts.Mode != Explicit { // there a model asks so as to load the other itself
		s.summon(name)
	}
	return s.Host.ModelReady(name, version)
}
