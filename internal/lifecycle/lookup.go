package lifecycle

import (
	"context"
	"maps"
	"slices"

	"neso/internal/infer"
)

// Acquire returns a version that stays loaded until its Release. If the model is
// asleep it wakes it, and waits for that until ctx ends.
func (m *Manager) Acquire(ctx context.Context, name string, version int64) (*Version, error) {
	if v := m.acquireAwake(name, version); v != nil {
		return v, nil
	}
	return m.acquireAsleep(ctx, name, version)
}

// acquireAwake is the path of nearly every request, and leaves all else to the slow one.
func (m *Manager) acquireAwake(name string, version int64) *Version {
	m.mu.RLock()
	defer m.mu.RUnlock()
	_, offer, err := m.findOffer(name, version)
	if err != nil || offer.loaded == nil {
		return nil
	}
	offer.loaded.holders.Add(1)
	return offer.loaded
}

// Offers returns a model's offers, ascending, and the one that version names. It
// wakes nothing.
func (m *Manager) Offers(name string, version int64) (all []*Offer, named *Offer, err error) {
	m.discover(m.life, name)
	m.mu.RLock()
	defer m.mu.RUnlock()
	e, named, err := m.findOffer(name, version)
	if err != nil {
		return nil, nil, err
	}
	if e.stuck {
		return nil, nil, infer.Errorf(infer.Unavailable, unknownModel+"is not at ready state; the repository index gives the reason", e.id)
	}
	return e.offers, named, nil
}

// Describe is Offers with the named offer's configuration, for which it has to
// wake a model that has never been loaded.
func (m *Manager) Describe(name string, version int64) (all []*Offer, named *Offer, err error) {
	if all, named, err = m.Offers(name, version); err == nil && named.Config != nil {
		return all, named, nil
	}
	v, err := m.Acquire(m.life, name, version)
	if err != nil {
		return nil, nil, err
	}
	defer v.Release()
	all, _, err = m.Offers(name, infer.Latest)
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

func (m *Manager) findOffer(name string, version int64) (*model, *Offer, error) {
	e, err := m.modelNamed(name)
	if err != nil {
		return nil, nil, err
	}
	offer, err := e.find(version)
	return e, offer, err
}

func (m *Manager) modelNamed(name string) (*model, error) {
	sameName := m.models[name]
	if len(sameName) > 1 {
		// A namespace whose model has gone makes the name ambiguous no longer.
		if offered := slices.DeleteFunc(slices.Clone(sameName), func(e *model) bool { return e.plan == nil }); len(offered) > 0 {
			sameName = offered
		}
	}
	switch {
	case m.closed:
		return nil, errClosed(name)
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
