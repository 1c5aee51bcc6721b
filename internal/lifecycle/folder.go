package lifecycle

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"neso/internal/infer"
	"neso/internal/mirror"
	"neso/internal/repository"
)

// An id tells one model from all others. namespace is its repository under
// Namespacing, or its attachment, and otherwise empty.
type id struct {
	namespace, name string
	// private hides it from all but its own namespace.
	private bool
}

// A folder is where a model comes from.
type folder struct {
	repository.Model
	id id
	// store is set if the folder is only a copy, which is there once it has been fetched.
	store *mirror.Mirror
	// conflict is set if another repository has the same id, so that neither may load.
	conflict error
	// renamed is set if the model serves under a name that its config cannot know.
	renamed bool
}

// scan lists the repositories' models by name.
func (m *Manager) scan() (map[string][]folder, []repository.Skipped, error) {
	found := map[string][]folder{}
	var allSkipped []repository.Skipped
	for _, root := range m.opts.Repositories {
		models, skipped, err := m.scanOne(root)
		if err != nil {
			return nil, nil, err
		}
		allSkipped = append(allSkipped, skipped...)
		for _, source := range models {
			found[source.Name] = m.addFolder(found[source.Name], source)
		}
	}
	return found, allSkipped, nil
}

func (m *Manager) scanOne(root string) ([]repository.Model, []repository.Skipped, error) {
	if store := m.opts.Stores[root]; store != nil {
		models, skipped := store.Scan()
		return models, skipped, nil
	}
	return repository.Scan(root)
}

func (m *Manager) findIn(root, name string) (repository.Model, bool) {
	if store := m.opts.Stores[root]; store != nil {
		return store.Find(name)
	}
	return repository.Find(root, name)
}

// locate is scan for one name, at a cost that does not grow with the repository.
func (m *Manager) locate(name string) ([]folder, error) {
	if err := cmp.Or(repository.CheckName(name), m.checkNotAttached(name)); err != nil {
		return nil, err
	}
	var folders []folder
	for _, root := range m.opts.Repositories {
		if source, ok := m.findIn(root, name); ok {
			folders = m.addFolder(folders, source)
		}
	}
	if len(folders) == 0 {
		return nil, m.errNoFolder(name)
	}
	return folders, nil
}

// relocate finds the present folder of a known model.
func (m *Manager) relocate(model id) (folder, error) {
	if f, attached, err := m.attachedFolder(model.namespace, model.name); attached {
		return f, err
	}
	folders, err := m.locate(model.name)
	if err != nil {
		return folder{}, err
	}
	if at := slices.IndexFunc(folders, func(f folder) bool { return f.id == model }); at >= 0 {
		return folders[at], nil
	}
	return folder{}, m.errNoFolder(model.name)
}

func (m *Manager) addFolder(sameName []folder, source repository.Model) []folder {
	f := m.folderOf(source)
	for i, other := range sameName {
		if other.Dir == f.Dir {
			return sameName // the repository was given twice
		}
		if other.id == f.id {
			sameName[i].conflict = infer.Errorf(infer.InvalidArgument,
				"model appears in two or more repositories: %s and %s; rename one", infer.Quote(other.origin()), infer.Quote(f.origin()))
			return sameName
		}
	}
	return append(sameName, f)
}

func (m *Manager) folderOf(source repository.Model) folder {
	f := folder{Model: source, id: id{name: source.Name}, store: m.opts.Stores[source.Repository]}
	if m.opts.Namespacing {
		f.id.namespace = source.Repository
	}
	return f
}

func (m *Manager) errNoFolder(name string) error {
	return infer.Errorf(infer.NotFound, "failed to load %s, failed to poll from model repository: there is no such model in %s",
		infer.Quote(name), strings.Join(m.opts.Repositories, " or "))
}

func errAmbiguous(name string, count int) error {
	return infer.Errorf(infer.InvalidArgument, "There are %d identifiers of model %s in global map, model namespace must be provided to resolve ambiguity; rename one to call it directly",
		count, infer.Quote(name))
}

func (i id) String() string {
	if i.namespace == "" || i.namespace == i.name {
		return infer.Quote(i.name)
	}
	return fmt.Sprintf("%s in %s", infer.Quote(i.name), infer.Quote(i.namespace))
}
