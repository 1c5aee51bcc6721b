package backendtest

import (
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"neso/internal/backend"
)

func (s Subject) snapshots(t *testing.T) {
	s.fromSnapshot = true
	s.serving(t)
	t.Run("it describes the model as a plain load does", s.sameDescription)
	t.Run("the recipe names the model's file, and not its place", s.recipe)
	t.Run("files cut short are refused", s.truncatedSnapshot)
}

func (s Subject) snapshotter() backend.Snapshotter { return s.Backend.(backend.Snapshotter) }

// build returns a snapshot that has been moved since it was made, as a commit
// moves it, and that cannot lean on the model's file.
func (s Subject) build(t *testing.T, spec backend.Spec) string {
	draft, dir := t.TempDir(), filepath.Join(t.TempDir(), "committed")
	must(t, s.snapshotter().BuildSnapshot(t.Context(), spec, draft))
	must(t, os.Rename(draft, dir))
	must(t, os.Truncate(filepath.Join(spec.VersionDir, s.File), 0))
	return dir
}

func (s Subject) sameDescription(t *testing.T) {
	got := s.open(t).Describe()
	s.fromSnapshot = false
	want := s.open(t).Describe()
	if want.MapsSource = false; !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func (s Subject) recipe(t *testing.T) {
	here, _ := s.write(t)
	there, _ := s.write(t)
	there.Name, there.Version = "other", 2
	first, err := s.snapshotter().Recipe(t.Context(), here)
	must(t, err)
	second, err := s.snapshotter().Recipe(t.Context(), there)
	must(t, err)
	if !slices.Contains(slices.Collect(maps.Values(first.Files)), filepath.Join(here.VersionDir, s.File)) {
		t.Errorf("%s is not among %v", s.File, first.Files)
	}
	if len(first.Facts) == 0 || !maps.Equal(first.Facts, second.Facts) ||
		!slices.Equal(slices.Sorted(maps.Keys(first.Files)), slices.Sorted(maps.Keys(second.Files))) {
		t.Errorf("two copies of a model have the recipes %v and %v", first, second)
	}
}

func (s Subject) truncatedSnapshot(t *testing.T) {
	spec, _ := s.write(t)
	dir := s.build(t, spec)
	files, err := os.ReadDir(dir)
	must(t, err)
	for _, file := range files {
		path := filepath.Join(dir, file.Name())
		content, err := os.ReadFile(path)
		must(t, err)
		if len(content) == 0 {
			continue
		}
		must(t, os.Truncate(path, int64(len(content)/2)))
		if model, err := s.snapshotter().OpenSnapshot(t.Context(), spec, dir); err == nil {
			_ = model.Close()
			t.Errorf("it opened with half of %s", file.Name())
		}
		must(t, os.WriteFile(path, content, 0o600))
	}
}
