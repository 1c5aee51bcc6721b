package lifecycle

import (
	"context"
	"maps"
	"slices"

	"neso/internal/infer"
)

// Acquire returns the version for a request, which stays loaded until its Release.
// If the model is asleep it wakes it, and waits for that until r's context ends.
func (m *Manager) Acquire(r *infer.Request) (*Version, error) {
	if v := m.acquireAwake(r); v != nil {
		return v, nil
	}
	return m.acquireAsleep(r)
}

// acquireAwake is the path of nearly every request, and leaves all else to the slow one.
func (m *Manager) acquireAwake(r *infer.Request) *Version {
	m.mu.RLock()
	defer m.mu.RUnlock()
	e, err := m.modelNamed(namespaceOf(r), r.Model)
	if err != nil {
		return nil
	}
	if r.Sequence.ID != nil && !r.Sequence.Start {
		if v := e.continueSequence(r); v != nil {
			return v
		}
	}
	offer, err := e.find(r.Version)
	if err != nil || offer.loaded == nil || m.refuses(r) {
		return nil
	}
	offer.loaded.holders.Add(1)
	return offer.loaded
}

func (m *Manager) refuses(r *infer.Request) bool { return m.sealed || m.closed && r.Origin == nil }

func namespaceOf(r *infer.Request) string {
	if r.Origin == nil {
		return ""
	}
	return r.Origin.Namespace
}

// Offers returns a model's offers, ascending, and the one that version names. It
// wakes nothing.
func (m *Manager) Offers(name string, version int64) (all []*Offer, named *Offer, err error) {
	_, all, named, err = m.offers("", name, version)
	return all, named, err
}

func (m *Manager) offers(namespace, name string, version int64) (e *model, all []*Offer, named *Offer, err error) {
	m.refresh(m.life, name)
	m.mu.RLock()
	defer m.mu.RUnlock()
	if e, named, err = m.findOffer(namespace, name, version); err != nil {
		return nil, nil, nil, err
	}
	if e.stuck {
		return nil, nil, nil, infer.Errorf(infer.Unavailable, unknownModel+"is not at ready state; the repository index gives the reason", e.id)
	}
	return e, e.offers, named, nil
}

// Ready reports whether a version would answer. It fails if it is not on offer.
func (m *Manager) Ready(ctx context.Context, name string, version int64) (bool, error) {
	e, _, _, err := m.offers("", name, version)
	if err != nil {
		return false, err
	}
	m.mu.RLock()
	whole := m.missingMember(e) == ""
	m.mu.RUnlock()
	return whole && m.inService(ctx, e, version), nil
}

// Describe is Offers with the named offer's configuration, for which it has to
// wake a model that has never been loaded.
func (m *Manager) Describe(name string, version int64) (all []*Offer, named *Offer, err error) {
	return m.describe(&infer.Request{Context: m.life, Model: name, Version: version})
}

func (m *Manager) describe(r *infer.Request) (all []*Offer, named *Offer, err error) {
	if _, all, named, err = m.offers(namespaceOf(r), r.Model, r.Version); err == nil && named.Config != nil {
		return all, named, nil
	}
	v, err := m.Acquire(r)
	if err != nil {
		return nil, nil, err
	}
	defer v.Release()
	_, all, _, err = m.offers(namespaceOf(r), r.Model, infer.Latest)
	return all, v.Offer, err
}

// AllOffers returns every model's offers, by name and then number.
func (m *Manager) AllOffers() []*Offer {
	m.mu.RLock()
	defer m.mu.RUnlock()
	var all []*Offer
	for _, name := range slices.Sorted(maps.Keys(m.models)) {
		for _, e := range m.models[name] {
			all = append(all, e.offers...)
		}
	}
	return all
}

// Exists reports whether a repository has a model of that name, or one is loaded.
func (m *Manager) Exists(name string) bool {
	if m.hasPlan(name) {
		return true
	}
	_, err := m.locate(name)
	return err == nil
}

func (m *Manager) hasPlan(name string) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return slices.ContainsFunc(m.models[name], func(e *model) bool { return e.plan != nil })
}

// The rest needs the manager's lock. Its messages begin as Triton's do, since
// clients match them.

const unknownModel = "Request for unknown model: %s "

func (m *Manager) findOffer(namespace, name string, version int64) (*model, *Offer, error) {
	e, err := m.modelNamed(namespace, name)
	if err != nil {
		return nil, nil, err
	}
	offer, err := e.find(version)
	return e, offer, err
}

// modelNamed prefers the asker's namespace, which is empty for a client.
func (m *Manager) modelNamed(namespace, name string) (*model, error) {
	sameName := m.models[name]
	if len(m.attachments) > 0 {
		sameName = m.withoutHidden(sameName, namespace, name)
	}
	if len(sameName) > 1 {
		if at := slices.IndexFunc(sameName, func(e *model) bool { return e.id.namespace == namespace }); at >= 0 {
			return sameName[at], nil
		}
		// A namespace whose model has gone makes the name ambiguous no longer.
		if offered := slices.DeleteFunc(slices.Clone(sameName), func(e *model) bool { return e.plan == nil }); len(offered) > 0 {
			sameName = offered
		}
	}
	switch {
	case len(sameName) == 0:
		return nil, infer.Errorf(infer.NotFound, unknownModel+"is not found; the repository index lists the models and their states", infer.Quote(name))
	case len(sameName) > 1:
		return nil, errAmbiguous(name, len(sameName))
	default:
		return sameName[0], nil
	}
}

func (e *model) find(version int64) (*Offer, error) {
	switch offer := e.offerOf(version); {
	case offer != nil:
		return offer, nil
	case len(e.offers) == 0:
		return nil, infer.Errorf(infer.NotFound, unknownModel+"has no available versions; the repository index gives the reason", e.id)
	case version == infer.Latest:
		return e.offers[len(e.offers)-1], nil
	default:
		return nil, infer.Errorf(infer.NotFound, unknownModel+"version %d is not found; the model's metadata lists those that it serves", e.id, version)
	}
}
