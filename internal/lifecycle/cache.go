package lifecycle

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"sync"

	"neso/internal/cache"
	"neso/internal/config"
	"neso/internal/infer"
	"neso/internal/repository"
	"neso/internal/tensor"
)

// An identity tells the response cache one offer from all that may answer otherwise.
type identity struct {
	once   sync.Once
	digest [sha256.Size]byte
}

// maxNesting ends the walk through ensembles whose swaps have formed a circle.
const maxNesting = 64

// cacheResponses puts the cache in front of a new version's scheduler, if its
// configuration asks for that, and reports whether it has.
func (m *Manager) cacheResponses(e *model, v *Version, woken bool) bool {
	if m.opts.Cache == nil {
		return false
	}
	wanted := v.Config.GetResponseCache().GetEnable() && config.WhyNotCached(v.Config) == ""
	if wanted && !v.repeatable() {
		if wanted = false; !woken {
			v.log.Warn("response_cache.enable has no effect: one of the ensemble's members has sequences or is decoupled")
		}
	}
	offer := v.Offer
	if !wanted {
		if e.identified.Load() {
			m.digestOf(e, offer) // it is a cached ensemble's member, whose requests should not wait for this
		}
		return false
	}
	m.identify(e, offer, 0) // reads the files now, for the same reason
	v.Scheduler = m.opts.Cache.Wrap(cache.Model{
		Config: v.Config, Scheduler: v.Scheduler,
		Identity: func() (cache.Identity, bool) { return m.identify(e, offer, 0) },
		Sound: func(outputs []tensor.Tensor) bool {
			return offer.Signature.Present(&infer.Request{}, slices.Clone(outputs)) == nil
		},
	})
	return true
}

// repeatable reports whether the offer has been loaded, keeps no state and answers once.
func (o *Offer) repeatable() bool {
	return o.Config != nil && config.WhyNotCached(o.Config) == "" && o.traits.MaxIdle == 0 && len(o.traits.Streamers) == 0
}

// identify covers an offer and, for an ensemble, the members that its steps would reach
// now. It wakes none of them.
func (m *Manager) identify(e *model, offer *Offer, depth int) (id cache.Identity, known bool) {
	if !offer.repeatable() || depth > maxNesting {
		return id, false
	}
	id.Digest = m.digestOf(e, offer)
	for _, step := range offer.Config.GetEnsembleScheduling().GetStep() {
		member, _, offered, err := m.offers(e.id.namespace, step.GetModelName(), step.GetModelVersion())
		if err != nil {
			return id, false
		}
		theirs, known := m.identify(member, offered, depth+1)
		if !known {
			return id, false
		}
		id.Digest = sha256.Sum256(append(id.Digest[:], theirs.Digest[:]...))
		id.Swaps += theirs.Swaps + member.swaps.Load()
	}
	return id, true
}

// digestOf follows from the offer's files where other servers share the cache. Otherwise
// a random one will do, and costs nothing.
func (m *Manager) digestOf(e *model, offer *Offer) [sha256.Size]byte {
	id := &offer.identity
	id.once.Do(func() {
		e.identified.Store(true)
		if m.opts.Cache.Shared() {
			var err error
			if id.digest, err = m.digestFiles(e, offer); err == nil {
				return
			}
			e.log.Warn("other servers will not share this load's cached responses", "version", offer.Number, "error", err)
		}
		rand.Read(id.digest[:])
	})
	return id.digest
}

func (m *Manager) digestFiles(e *model, offer *Offer) ([sha256.Size]byte, error) {
	loaded := offer.key.weights
	files, err := repository.HashVersion(m.life, loaded.dir, offer.Number)
	if err == nil && repository.StampVersion(loaded.dir, offer.Number) != loaded.files {
		err = errors.New("its files have changed since its load began")
	}
	// The instance groups count as they were written, not as this machine completes them.
	completed, _ := digests(offer.Config)
	return sha256.Sum256(fmt.Appendf(nil, "%q %q %d %x %x %x", e.id.namespace, e.id.name, offer.Number, offer.key.config, completed, files)), err
}
