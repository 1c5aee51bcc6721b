package lifecycle

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"neso/internal/backend"
	"neso/internal/config"
	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/sched/ensemble"
)

// ensembleBackend opens an ensemble, which has no weights and no instances.
type ensembleBackend struct{}

func (ensembleBackend) Open(context.Context, backend.Spec) (backend.Model, error) {
	return ensembleBackend{}, nil
}
func (ensembleBackend) Size(backend.Spec) (int64, error) { return 0, nil }
func (ensembleBackend) Describe() config.Description     { return config.Description{} }

func (ensembleBackend) Memory() backend.Memory { return backend.Memory{} }
func (ensembleBackend) Close() error           { return nil }

func (ensembleBackend) NewInstance(context.Context, backend.InstanceSpec) (backend.Instance, error) {
	return nil, errors.New("an ensemble has no instances; remove its instance_group")
}

// steps is empty for a model that is no ensemble, and for no plan.
func (p *plan) steps() []*pb.ModelEnsembling_Step {
	if p == nil {
		return nil
	}
	return p.draft.Config().GetEnsembleScheduling().GetStep()
}

func (p *plan) hasMember(name string) bool {
	return slices.ContainsFunc(p.steps(), func(step *pb.ModelEnsembling_Step) bool { return step.GetModelName() == name })
}

// requireMembers loads an ensemble's members if need be, fits the plan to them, and
// returns the one that each step names. It runs in the ensemble's turn.
func (m *Manager) requireMembers(e *model, p *plan) ([]*Offer, error) {
	if len(p.steps()) == 0 {
		return nil, nil
	}
	var members []*Offer
	for i, step := range p.steps() {
		member, err := m.requireMember(e, step.GetModelName(), step.GetModelVersion())
		if err != nil {
			return nil, infer.Invalidf("step %d needs model %s: %w", i+1, infer.Quote(step.GetModelName()), err)
		}
		members = append(members, member)
	}
	return members, m.fit(p, members)
}

// fit checks a plan against its members, and makes it take from them.
func (m *Manager) fit(p *plan, members []*Offer) error {
	var configs []*pb.ModelConfig
	for _, member := range members {
		configs = append(configs, member.Config)
	}
	draft, err := p.draft.WithMembers(configs)
	if err != nil {
		return err
	}
	whole := digestWithMembers(draft.Config(), members)
	m.mu.Lock()
	defer m.mu.Unlock()
	p.draft, p.whole = draft, whole
	return nil
}

// digestWithMembers covers all that an ensemble takes from its members, so that a
// load or a wake opens it afresh if that has changed, and only then.
func digestWithMembers(cfg *pb.ModelConfig, members []*Offer) [sha256.Size]byte {
	_, own := digests(cfg)
	all := own[:]
	for _, member := range members {
		theirs := member.Config
		_, face := digests(&pb.ModelConfig{
			Platform: theirs.GetPlatform(), MaxBatchSize: theirs.GetMaxBatchSize(), Input: theirs.GetInput(), Output: theirs.GetOutput(),
			ModelTransactionPolicy: theirs.GetModelTransactionPolicy(),
		})
		all = fmt.Appendf(all, "%x%q%d%q", face, member.labels, member.traits.MaxIdle, member.traits.Streamers)
	}
	return sha256.Sum256(all)
}

func (m *Manager) requireMember(e *model, name string, version int64) (*Offer, error) {
	if m.opts.Mode == Explicit {
		_ = m.relist(m.life, name) // the last listing will do
	}
	f, folderErr := m.locateFrom(e.id.namespace, name)
	if folderErr == nil && m.opts.Mode != OnDemand {
		if err := m.loadMember(e, f); err != nil {
			return nil, err
		}
	}
	done, err := m.dependOn(e, name)
	if err != nil {
		return nil, err
	}
	defer done()
	_, member, err := m.describe(&infer.Request{Context: m.life, Model: name, Version: version, Origin: &infer.Origin{Namespace: e.id.namespace}})
	if err != nil {
		m.mu.RLock()
		defer m.mu.RUnlock()
		if known, _ := m.modelNamed(e.id.namespace, name); known != nil && version == 0 && len(known.offers) > 0 && known.offerOf(0) == nil {
			err = errors.New("it has no version 0, which is what a step with no model_version asks for; for the latest, write: model_version: -1")
		} else if folderErr != nil {
			err = folderErr
		}
		return nil, err
	}
	m.mu.RLock()
	defer m.mu.RUnlock()
	if known, _ := m.modelNamed(e.id.namespace, name); m.contains(known, e) {
		return nil, errCircle(e.id.name, name)
	}
	return member, nil
}

// loadMember brings a member up to date in Explicit, as loading it would. In the
// other modes it only gets ahead of the start or the poller.
func (m *Manager) loadMember(outer *model, f folder) error {
	m.register(f.id)
	done, err := m.dependOn(outer, f.Name)
	if err != nil {
		return err
	}
	defer done()
	return m.change(m.life, f.id, func(e *model) error {
		switch {
		case e.plan == nil:
			return m.load(e, f, terms{implied: true})
		case m.opts.Mode == Explicit:
			return m.load(e, e.plan.folder, e.plan.terms)
		default:
			return nil
		}
	})
}

func asMembers(offers []*Offer) (members []ensemble.Member) {
	for _, offer := range offers {
		members = append(members, ensemble.Member{Config: offer.Config, Traits: offer.traits})
	}
	return members
}

// inheritLabels gives an ensemble's outputs that have no labels those of their producers.
func inheritLabels(labels map[string][]string, cfg *pb.ModelConfig, members []*Offer) {
	for i, step := range cfg.GetEnsembleScheduling().GetStep() {
		for theirs, ours := range step.GetOutputMap() {
			if labels[ours] == nil {
				labels[ours] = members[i].labels[theirs]
			}
		}
	}
}
