package lifecycle

import (
	"cmp"
	"fmt"
	"os"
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
			sameName[i].conflict = infer.Invalidf(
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
	return infer.Invalidf("There are %d identifiers of model %s in global map, model namespace must be provided to resolve ambiguity; rename one to call it directly",
		count, infer.Quote(name))
}

func (i id) String() string {
	if i.namespace == "" || i.namespace == i.name {
		return infer.Quote(i.name)
	}
	return fmt.Sprintf("%s in %s", infer.Quote(i.name), infer.Quote(i.namespace))
}

// home returns a model's folder or, if it has none, where it would go.
func (m *Manager) home(name string) (folder, error) {
	folders, err := m.locate(name)
	switch {
	case len(folders) > 1:
		return folder{}, errAmbiguous(name, len(folders))
	case len(folders) == 1:
		return folders[0], folders[0].conflict
	case infer.CodeOf(err) == infer.NotFound && len(m.opts.Repositories) > 0:
		firstLocal := slices.IndexFunc(m.opts.Repositories, func(root string) bool { return m.opts.Stores[root] == nil })
		return m.folderOf(repository.Place(m.opts.Repositories[max(firstLocal, 0)], name)), nil
	default:
		return folder{}, err
	}
}

// locateFrom prefers a folder in the asker's own namespace.
func (m *Manager) locateFrom(namespace, name string) (folder, error) {
	if f, attached, err := m.attachedFolder(namespace, name); attached {
		return f, err
	}
	folders, err := m.locate(name)
	if err != nil {
		return folder{}, err
	}
	if at := slices.IndexFunc(folders, func(f folder) bool { return f.id.namespace == namespace }); at >= 0 {
		return folders[at], nil
	}
	if len(folders) > 1 {
		return folder{}, errAmbiguous(name, len(folders))
	}
	return folders[0], nil
}

// stamp changes when the model does.
func (f folder) stamp() repository.Stamp {
	if f.store != nil {
		return f.store.Stamp(f.Name)
	}
	return repository.StampModel(f.Dir)
}

func (f folder) edition(version int64) repository.Stamp {
	if f.store != nil {
		return f.store.Edition(f.Name, version)
	}
	return repository.StampEdition(f.Dir, version)
}

func (f folder) versions() ([]int64, error) {
	if f.store != nil {
		return f.store.Versions(f.Name), nil
	}
	versions, _, err := repository.Versions(f.Dir)
	return versions, err
}

// origin is where the user keeps the model.
func (f folder) origin() string {
	if f.store != nil {
		return f.Repository + "/" + f.Name
	}
	return f.Dir
}

func removeScratch(f folder) { _ = os.RemoveAll(f.Repository) }
