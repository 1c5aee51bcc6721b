package lifecycle

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"neso/internal/config"
	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/repository"
)

func (m *Manager) readAttachment(name, dir, prefer string) ([]folder, error) {
	found := []repository.Model{{Dir: dir, Repository: dir}}
	if !isModelFolder(dir) {
		var err error
		if found, _, err = repository.Scan(dir); err != nil {
			return nil, err
		}
	}
	configs := map[string]*pb.ModelConfig{}
	for _, source := range found {
		draft, err := config.Load(source.Dir, m.opts.ConfigName)
		if err != nil {
			return nil, err
		}
		configs[source.Name] = draft.Config()
	}
	front := outermost(configs)
	if prefer != "" && configs[prefer] != nil {
		front = []string{prefer}
	}
	switch {
	case len(found) == 0:
		return nil, fmt.Errorf("%s holds no model; expected 1/model.onnx or the like, in it or in a folder of it", infer.Quote(dir))
	case len(front) != 1:
		return nil, fmt.Errorf("%s has the models %s, and no one ensemble over them; keep one, or name the one that answers with --default-model",
			infer.Quote(dir), strings.Join(slices.Sorted(maps.Keys(configs)), ", "))
	case configs[name] != nil && name != front[0]:
		return nil, fmt.Errorf("that is the name of a model that %s calls; load it under another", infer.Quote(front[0]))
	}
	folders := make([]folder, 1, len(found))
	for _, source := range found {
		if source.Name == front[0] {
			source.Name = name
			folders[0] = folder{Model: source, id: id{namespace: name, name: name}, renamed: true}
		} else {
			folders = append(folders, folder{Model: source, id: id{namespace: name, name: source.Name, private: true}})
		}
	}
	return folders, nil
}

// isModelFolder tells a model from a repository whose models have numbers for names.
func isModelFolder(dir string) bool {
	if _, _, err := repository.Versions(dir); err != nil {
		_, err := os.Stat(filepath.Join(dir, repository.ConfigFile))
		return err == nil
	}
	_, _, err := repository.Scan(dir)
	return err != nil
}

// Outermost lists the models on offer that could stand for the whole server.
func (m *Manager) Outermost() []string {
	m.mu.RLock()
	defer m.mu.RUnlock()
	configs := map[string]*pb.ModelConfig{}
	for e := range m.all() {
		if e.plan != nil {
			configs[e.id.name] = e.plan.draft.Config()
		}
	}
	return outermost(configs)
}

// outermost lists the ensembles that are no other's member or, if there are none, every model.
func outermost(configs map[string]*pb.ModelConfig) []string {
	isMember := map[string]bool{}
	for _, cfg := range configs {
		for _, step := range cfg.GetEnsembleScheduling().GetStep() {
			isMember[step.GetModelName()] = true
		}
	}
	names := slices.Sorted(maps.Keys(configs))
	if len(isMember) == 0 {
		return names
	}
	return slices.DeleteFunc(names, func(name string) bool { return isMember[name] || configs[name].GetEnsembleScheduling() == nil })
}
