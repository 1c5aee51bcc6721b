package mirror

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"neso/internal/bucket"
	"neso/internal/repository"
)

const maxFileName = 255

// A model is what a listing says of one. It does not change.
type model struct {
	name     string
	files    []bucket.Object // by key, which is relative to the model's folder
	versions []int64         // ascending
	stamp    repository.Stamp
	asOf     time.Time // when its listing began
}

func newModel(name string, files []bucket.Object, versions []int64, asOf time.Time) *model {
	slices.SortFunc(files, func(a, b bucket.Object) int { return strings.Compare(a.Key, b.Key) })
	slices.Sort(versions)
	m := &model{name: name, files: files, versions: slices.Compact(versions), asOf: asOf}
	m.stamp = stampOf(m.versions, files)
	return m
}

func stampOf(versions []int64, files []bucket.Object) repository.Stamp {
	hash := sha256.New()
	fmt.Fprintln(hash, versions)
	for _, file := range files {
		fmt.Fprintf(hash, "%q%q%d\n", file.Key, file.Version, file.Size)
	}
	return repository.Stamp(hash.Sum(nil))
}

// pick returns the files whose keys match.
func (m *model) pick(matches func(key string) bool) []bucket.Object {
	return slices.DeleteFunc(slices.Clone(m.files), func(o bucket.Object) bool { return !matches(o.Key) })
}

// sortOut groups a repository's objects by model. The paths of what it skips are keys.
func sortOut(objects []bucket.Object, asOf time.Time) (models map[string]*model, skipped []repository.Skipped) {
	folders := map[string]bool{}
	for _, o := range objects {
		if isPath(o.Key) {
			for dir := path.Dir(o.Key); dir != "." && !folders[dir]; dir = path.Dir(dir) {
				folders[dir] = true
			}
		}
	}
	byFolder := map[string][]bucket.Object{}
	for _, o := range objects {
		name, key, inFolder := strings.Cut(o.Key, "/")
		skip := func(reason string) { skipped = append(skipped, repository.Skipped{Path: o.Key, Reason: reason}) }
		switch {
		case !isPath(o.Key):
			skip("its key cannot be a file's path")
		case repository.IsLeftover(o.Key), o.Size == 0 && (folders[o.Key] || strings.HasSuffix(o.Key, "_$folder$")):
			// The last two are what some tools write for a folder.
		case folders[o.Key]:
			skip("it has the name of a folder")
		case !inFolder:
			skip("it is a file, and a model is a folder")
		case key != "":
			o.Key = key
			byFolder[name] = append(byFolder[name], o)
		}
	}

	models = map[string]*model{}
	for _, name := range slices.Sorted(maps.Keys(byFolder)) {
		var versions []int64
		suggested := false
		files := slices.DeleteFunc(byFolder[name], func(o bucket.Object) bool {
			if version, ok := repository.VersionOf(o.Key); ok {
				versions = append(versions, version)
			}
			suggested = suggested || repository.SuggestsModel(o.Key)
			return strings.HasSuffix(o.Key, "/")
		})
		switch {
		case repository.CheckName(name) != nil:
			skipped = append(skipped, repository.Skipped{Path: name, Reason: "its name cannot be a model's; rename it"})
		case !suggested, name[0] == '.' && len(versions) == 0:
			skipped = append(skipped, repository.Skipped{Path: name, Reason: "it holds no " + repository.ConfigFile + ", version folder or model file"})
		default:
			models[name] = newModel(name, files, versions, asOf)
		}
	}
	return models, skipped
}

// isPath reports whether a key, or a folder's marker, stays inside the repository and has one spelling.
func isPath(key string) bool {
	key = strings.TrimSuffix(key, "/")
	return fs.ValidPath(key) && key != "." && !strings.Contains(key, "\x00") &&
		!slices.ContainsFunc(strings.Split(key, "/"), func(name string) bool { return len(name) > maxFileName })
}

// isModelItself reports whether all that looks like a model is really one of its versions.
func isModelItself(objects []bucket.Object, models map[string]*model) bool {
	for name, m := range models {
		if _, isVersion := repository.VersionOf(name + "/"); !isVersion || len(m.versions) > 0 {
			return false
		}
	}
	return len(models) > 0 || slices.ContainsFunc(objects, func(o bucket.Object) bool { return o.Key == repository.ConfigFile })
}
