package snapshot

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func ok(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(20 * time.Second); !condition(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("timed out waiting for", what)
		}
	}
}

func newStore(t testing.TB, maxSize int64) *Store {
	return must(Open(Options{Dir: filepath.Join(t.TempDir(), "store"), MaxSize: maxSize}))
}

// restarted is the same store as a new process sees it.
func restarted(s *Store) *Store { return must(Open(s.opts)) }

// A model is a file, whose snapshot is a copy of it.
type model string

func newModel(t testing.TB, size int, seed byte) model {
	content := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(content)
	path := filepath.Join(t.TempDir(), "model")
	ok(t, os.WriteFile(path, content, 0o644))
	return model(path)
}

func (m model) recipe() (Recipe, error) {
	return Recipe{Files: map[string]string{"weights": string(m)}, Facts: map[string]string{"layout": "1"}}, nil
}

func (m model) source() *Source { return must(must(m.recipe()).Stat()) }

func (m model) write(dir string) error {
	return os.WriteFile(filepath.Join(dir, "copy"), must(os.ReadFile(string(m))), 0o666)
}

func (m model) job() Build {
	return Build{Label: Label{Model: "m", Version: 1}, Recipe: m.recipe, Write: m.write}
}

// build returns the entry's folder, and does not hold it.
func (m model) build(t testing.TB, s *Store) string {
	t.Helper()
	e, _, err := s.Build(t.Context(), m.job())
	ok(t, err)
	e.Release()
	return e.path
}

func (m model) settle(t testing.TB) {
	eventually(t, "the file's times to be trusted", func() bool { return m.source().settled })
}

// find fails the test if what it finds is not the model's present content.
func (m model) find(t testing.TB, s *Store) error {
	t.Helper()
	e, err := s.Find(t.Context(), m.source())
	if err != nil {
		return err
	}
	defer e.Release()
	if err := e.Verify(t.Context()); err != nil {
		return err
	}
	if !bytes.Equal(must(os.ReadFile(filepath.Join(e.Dir(), "copy"))), must(os.ReadFile(string(m)))) {
		t.Fatal("found a snapshot of other content")
	}
	e.Touch()
	return nil
}

// unsampled is an offset that the sketch of a file of 1 MiB or more passes over.
const unsampled = sampleSize + 1

// flip changes one byte of a file, and keeps its size, mtime and mode.
func flip(t testing.TB, path string, offset int) {
	rewrite(t, path, func(content []byte) []byte {
		content[offset] ^= 1
		return content
	})
}

func rewrite(t testing.TB, path string, change func([]byte) []byte) {
	t.Helper()
	before := must(os.Stat(path))
	ok(t, os.Chmod(path, 0o600))
	ok(t, os.WriteFile(path, change(must(os.ReadFile(path))), 0))
	ok(t, errors.Join(os.Chmod(path, before.Mode()), os.Chtimes(path, time.Time{}, before.ModTime())))
}
