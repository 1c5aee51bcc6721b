package lifecycle

import (
	"context"
	"maps"
	"slices"

	"neso/internal/backend"
	"neso/internal/infer"
	"neso/internal/repository"
)

// These are for the tools, which look at a repository as a server would and load nothing.

// List returns the models that a server with these options would find, by name, and
// what it would pass over. It fails where Start would.
func List(opts Options) (models []repository.Model, skipped []repository.Skipped, err error) {
	m := &Manager{opts: opts}
	found, skipped, err := m.scan()
	if err != nil {
		return nil, nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(found)) {
		for _, f := range found[name] {
			models = append(models, f.Model)
		}
	}
	return models, skipped, m.checkNamed(found)
}

// A Wanted is a version that a server would load, or why a model has none.
type Wanted struct {
	Spec    backend.Spec // with only its Name set, if Err is
	Backend backend.Backend
	Err     error
}

// Survey lists the versions that a server with these options would load, by name
// and then number, and loads none.
func Survey(opts Options) ([]Wanted, error) {
	found, _, err := (&Manager{opts: opts}).scan()
	if err != nil {
		return nil, err
	}
	var all []Wanted
	for _, name := range slices.Sorted(maps.Keys(found)) {
		for _, f := range found[name] {
			p, err := readPlan(&opts, f, terms{})
			if err != nil {
				all = append(all, Wanted{Spec: backend.Spec{Name: name}, Err: err})
				continue
			}
			for _, version := range p.wanted {
				all = append(all, Wanted{Spec: p.spec(version, opts.Log.With("model", name)), Backend: p.backend})
			}
		}
	}
	return all, nil
}

// Download fetches from opts.Stores what a server would for the named models and their
// members, or for all with no names. It returns opts.Repositories as local folders.
func Download(ctx context.Context, opts Options, names []string) ([]string, error) {
	m := &Manager{opts: opts}
	if err := m.startStores(ctx); err != nil {
		return nil, err
	}
	found, _, err := m.scan()
	if err != nil {
		return nil, err
	}
	if len(names) == 0 {
		names = slices.Sorted(maps.Keys(found))
	} else if at := slices.IndexFunc(names, func(name string) bool { return found[name] == nil }); at >= 0 {
		return nil, infer.Errorf(infer.NotFound, "the repository has no model %s", infer.Quote(names[at]))
	}
	names = slices.Concat(names, opts.StartWith, opts.Pinned)
	for i := 0; i < len(names); i++ {
		name := names[i]
		for _, f := range found[name] {
			p := &plan{folder: f}
			choose := func(dir string, versions []int64) ([]int64, error) {
				wanted, _ := p.chooser(&opts)(dir, versions) // the caller meets the same error in the folder
				return wanted, nil
			}
			if f.store == nil {
				_, _ = choose(f.Dir, nil)
			} else if err := f.store.Fetch(ctx, name, choose, nil); err != nil {
				return nil, err
			}
			if p.draft != nil {
				for _, step := range p.steps() {
					names = append(names, step.GetModelName())
				}
			}
		}
		delete(found, name)
	}
	folders := slices.Clone(opts.Repositories)
	for i, root := range folders {
		if store := opts.Stores[root]; store != nil {
			folders[i] = store.Dir()
		}
	}
	return folders, nil
}
