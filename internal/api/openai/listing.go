package openai

import (
	"encoding/json"
	"slices"

	"neso/internal/infer"
	"neso/internal/llm"
)

type listed struct {
	ID      string `json:"id"`
	Object  string `json:"object"`
	Created int64  `json:"created"`
	OwnedBy string `json:"owned_by"`
	// vLLM's name, which clients know.
	ContextLength int `json:"max_model_len,omitempty"`
}

func newListed(id string, l llm.Listing) listed {
	return listed{id, "model", l.Created.Unix(), "neso", l.ContextLength}
}

// List answers GET /v1/models. A model that serves several versions has each listed too.
func (s *Service) List() (Reply, error) {
	all, err := s.Models.LanguageModels()
	if err != nil {
		return Reply{}, err
	}
	data := []listed{}
	for len(all) > 0 {
		name, count := all[0].Name, 1
		for count < len(all) && all[count].Name == name {
			count++
		}
		data = append(data, newListed(name, all[count-1]))
		for i := 0; count > 1 && i < count; i++ {
			data = append(data, newListed(withVersion(name, all[i].Version), all[i]))
		}
		all = all[count:]
	}
	body, err := json.Marshal(struct {
		Object string   `json:"object"`
		Data   []listed `json:"data"`
	}{"list", data})
	return Reply{Body: body}, err
}

// Retrieve answers GET /v1/models/NAME.
func (s *Service) Retrieve(name string) (Reply, error) {
	all, err := s.Models.LanguageModels()
	if err != nil {
		return Reply{}, err
	}
	slices.Reverse(all) // so that a model's latest version comes first
	at := slices.IndexFunc(all, func(l llm.Listing) bool { return l.Name == name })
	if base, version, ok := cutVersion(name); at < 0 && ok {
		at = slices.IndexFunc(all, func(l llm.Listing) bool { return l.Name == base && l.Version == version })
	}
	if at < 0 {
		return Reply{}, &refusal{"model", modelNotFound, infer.Errorf(infer.NotFound, "there is no language model %s; GET /v1/models lists them", infer.Quote(name))}
	}
	body, err := json.Marshal(newListed(name, all[at]))
	return Reply{Body: body}, err
}
