package lifecycle

import (
	"cmp"
	"os"
	"slices"
	"strings"

	"neso/internal/backend"
	"neso/internal/llm"
	"neso/internal/llm/chat"
	"neso/internal/pb"
)

// readLanguage returns a language model's traits, and nil for any other. They are read
// with the weights, so that a template that is changed later cannot meet these.
func (v *Version) readLanguage(spec backend.Spec, cfg *pb.ModelConfig) *llm.Traits {
	if !llm.HasTextTensors(cfg) {
		return nil
	}
	if traits := v.weights.Describe().Language; traits != nil {
		return traits
	}
	traits, err := chat.ReadTraits(spec.VersionDir, spec.Dir)
	if err != nil {
		// The files may be only for the model's own code, which has loaded.
		v.log.Warn("cannot read its chat template, so it will refuse chat completions", "error", err)
		return &llm.Traits{}
	}
	if traits = cmp.Or(traits, &llm.Traits{}); traits.ChatTemplate == "" {
		v.log.Info("it has no chat_template.jinja, so chat completions will reach it as ChatML")
		traits.ChatTemplate = chat.ChatML
	}
	return traits
}

// LanguageModels lists the offers that are language models, by name and then number.
// It wakes nothing.
func (m *Manager) LanguageModels() ([]llm.Listing, error) {
	if m.opts.Mode == OnDemand {
		// For what it does on the way: it brings sleeping models up to date with their folders.
		if _, err := m.Index(); err != nil {
			return nil, err
		}
	}
	var listings []llm.Listing
	var dirs []string
	m.mu.RLock()
	for e := range m.all() {
		for _, offer := range e.offers {
			listing := llm.Listing{Name: offer.Name, Version: offer.Number}
			if offer.Language != nil {
				listing.ContextLength = offer.Language.ContextLength
			} else if offer.Config != nil || !e.plan.draft.PromisesText() {
				continue
			}
			listings, dirs = append(listings, listing), append(dirs, e.plan.versionDir(offer.Number))
		}
	}
	m.mu.RUnlock()

	for i, dir := range dirs {
		listings[i].Created = m.epoch // for a model that has outlived its folder
		if info, err := os.Stat(dir); err == nil {
			listings[i].Created = info.ModTime()
		}
	}
	slices.SortFunc(listings, func(a, b llm.Listing) int {
		return cmp.Or(strings.Compare(a.Name, b.Name), cmp.Compare(a.Version, b.Version))
	})
	return listings, nil
}
