package runtimes

import (
	"errors"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func TestAFolderIsFilledOnceAndWholly(t *testing.T) {
	folder, err := (&Finder{Dir: t.TempDir()}).Folder("kind", "key", "a test")
	if err != nil {
		t.Fatal(err)
	}
	broken := errors.New("broken")
	if _, err := folder.Fill(t.Context(), func(string) error { return broken }); !errors.Is(err, broken) {
		t.Fatalf("got %v", err)
	}
	if dir, ok := folder.Find(); ok {
		t.Fatalf("a failed fill left %s", dir)
	}

	var fills atomic.Int32
	fill := func() {
		dir, err := folder.Fill(t.Context(), func(dir string) error {
			fills.Add(1)
			return os.WriteFile(filepath.Join(dir, "home"), []byte(dir), 0o644)
		})
		if home, _ := os.ReadFile(filepath.Join(dir, "home")); err != nil || string(home) != dir {
			t.Errorf("filled in %q and found in %q: %v", home, dir, err)
		}
	}
	var group sync.WaitGroup
	for range 4 {
		group.Go(fill)
	}
	group.Wait()
	dir, _ := folder.Find()
	_ = os.RemoveAll(dir)
	fill()
	if fills.Load() != 2 {
		t.Errorf("%d fills, want one and another after the deletion", fills.Load())
	}
}

func TestRequirementsAreKnownByWhatTheyName(t *testing.T) {
	const requirements = "-r more/base.txt # shared\r\n./wheels/a.whl; python_version > '3'\n--find-links links\nb @ file:b.whl\n"
	keyOf := func(changed string) string {
		dir := t.TempDir()
		for name, content := range map[string]string{
			"requirements.txt": requirements, "more/base.txt": "-c pins.txt\n-r base.txt", "more/pins.txt": "x==1",
			"wheels/a.whl": "", "links/c.whl": "", "b.whl": "", "model.py": "",
		} {
			if name == changed {
				content += "\n"
			}
			path := filepath.Join(dir, name)
			err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o644), os.Chtimes(path, time.Time{}, time.Unix(1, 0)))
			if err != nil {
				t.Fatal(err)
			}
		}
		key, err := requirementsKey(filepath.Join(dir, "requirements.txt"))
		if err != nil {
			t.Fatal(err)
		}
		return key
	}
	original := keyOf("")
	for name, matters := range map[string]bool{
		"requirements.txt": true, "more/pins.txt": true, "wheels/a.whl": true, "links/c.whl": true, "b.whl": true, "model.py": false,
	} {
		if got := keyOf(name) != original; got != matters {
			t.Errorf("a change to %s changed the key: %v", name, got)
		}
	}
}
