package runtimes

import (
	"archive/zip"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
)

const (
	sampleLibrary = "the library's bytes"
	sampleFile    = "sample-1.0-cp39-cp39-manylinux_2_28_s390x.whl"
)

// sample publishes a small wheel, for another Python and machine than these, as the
// only one that the real pip can find. It returns its slot in an empty cache.
func sample(t *testing.T) slot {
	t.Helper()
	var archive bytes.Buffer
	w := zip.NewWriter(&archive)
	for name, content := range map[string]string{
		"sample/lib/libsample.so":       sampleLibrary,
		"sample/LICENSE":                "terms",
		"sample/__init__.py":            "",
		"sample-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: sample\nVersion: 1.0\nRequires-Dist: unwanted\n",
		"sample-1.0.dist-info/WHEEL":    "Wheel-Version: 1.0\n",
	} {
		file, err := w.Create(name)
		must(t, err)
		_, err = file.Write([]byte(content))
		must(t, err)
	}
	must(t, w.Close())
	index := t.TempDir()
	must(t, os.WriteFile(filepath.Join(index, sampleFile), archive.Bytes(), 0o644))
	t.Setenv("PIP_NO_INDEX", "1")
	t.Setenv("PIP_FIND_LINKS", index)

	s, err := (&Finder{Dir: t.TempDir()}).slot(Release{
		Name: "sample", Version: "1.0", Library: "sample/lib/libsample.so", Extras: []string{"sample/LICENSE"},
		Wheels: map[string]Wheel{hostPlatform: {
			Python: "3.9", ABI: "cp39", Platform: "manylinux_2_28_s390x",
			SHA256: fmt.Sprintf("%x", sha256.Sum256(archive.Bytes())),
			Size:   int64(archive.Len()), LibrarySize: int64(len(sampleLibrary)),
		}},
	})
	must(t, err)
	return s
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got error %v, want one with %q", err, part)
		}
	}
}

func wantFiles(t *testing.T, dir string, want ...string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	must(t, err)
	var got []string
	for _, entry := range entries {
		got = append(got, entry.Name())
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("files in %s (-want +got):\n%s", dir, diff)
	}
}

func TestConcurrentInstallsRepairWhatAKilledOneLeft(t *testing.T) {
	s := sample(t)
	must(t, os.MkdirAll(filepath.Join(s.dir+".staging-1", "files"), 0o755))
	must(t, os.MkdirAll(s.dir, 0o755))
	must(t, os.WriteFile(s.libraryPath(), []byte("cut short"), 0o644))
	if s.installed() {
		t.Fatal("a truncated library counts as installed")
	}

	var said [4]strings.Builder
	var installs sync.WaitGroup
	for i := range said {
		installs.Go(func() {
			if err := s.install(t.Context(), newProgress(&said[i])); err != nil {
				t.Error(err)
			}
		})
	}
	installs.Wait()

	downloads := 0
	for i := range said {
		downloads += strings.Count(said[i].String(), "Installing sample 1.0")
	}
	if downloads != 1 {
		t.Errorf("%d downloads, want 1", downloads)
	}
	if got, _ := os.ReadFile(s.libraryPath()); string(got) != sampleLibrary {
		t.Errorf("library holds %q", got)
	}
	wantFiles(t, s.dir, "LICENSE", "libsample.so")
	wantFiles(t, filepath.Dir(s.dir), filepath.Base(s.dir), filepath.Base(s.dir)+".lock")
}

func TestWrongHashInstallsNothing(t *testing.T) {
	s := sample(t)
	s.wheel.SHA256 = strings.Repeat("0", 64)
	archive := filepath.Join(os.Getenv("PIP_FIND_LINKS"), sampleFile)
	wantError(t, s.wheel.pin(s.Name, s.Version).check(archive), "has SHA-256", "expected 0000")
	if testing.Short() {
		return
	}
	wantError(t, s.install(t.Context(), newProgress(nil)), "pip could not download", "HASHES", "--runtime-library sample=PATH")
	wantFiles(t, filepath.Dir(s.dir), filepath.Base(s.dir)+".lock")
}

func TestPythonWithoutPip(t *testing.T) {
	if testing.Short() {
		t.Skip("making a virtual environment takes seconds")
	}
	s := sample(t)
	bare := t.TempDir()
	if output, err := exec.CommandContext(t.Context(), "python3", "-m", "venv", "--without-pip", bare).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	t.Setenv("PATH", filepath.Join(bare, "bin"))
	must(t, s.install(t.Context(), newProgress(nil)))
	wantFiles(t, s.dir, "LICENSE", "libsample.so")
}

func TestWaitingForTheLockCanBeCancelled(t *testing.T) {
	s := sample(t)
	unlock, err := lock(t.Context(), s.dir, s.String(), newProgress(nil))
	must(t, err)
	defer unlock()
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		var said strings.Builder
		if err := s.install(ctx, newProgress(&said)); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v, want the context's error", err)
		}
		if want := "Waiting for another install of sample 1.0\n"; said.String() != want {
			t.Errorf("said %q, want %q", said.String(), want)
		}
	})
}

func TestProgressFollowsThePartialWheel(t *testing.T) {
	staging := t.TempDir()
	must(t, os.Mkdir(filepath.Join(staging, "pip-unpack-1"), 0o755))
	must(t, os.WriteFile(filepath.Join(staging, "pip-unpack-1", sampleFile), make([]byte, 500_000), 0o644))
	follow := func(terminal bool) string {
		var said strings.Builder
		synctest.Test(t, func(*testing.T) {
			stop := progress{&said, terminal}.follow(2_000_000, func() int64 { return arrivedBytes(staging) })
			time.Sleep(lineInterval + time.Millisecond)
			stop(true)
		})
		return said.String()
	}
	if got, want := follow(false), "Downloaded 0.5 of 2.0 MB\n"; got != want {
		t.Errorf("lines are %q, want %q", got, want)
	}
	if bar := follow(true); !strings.Contains(bar, " 25% ") || !strings.Contains(bar, "100% ") {
		t.Errorf("bar is %q, want it to pass 25%% and reach 100%%", bar)
	}
}

func TestToolsArePinnedForBothTargets(t *testing.T) {
	for _, platform := range []string{"linux/amd64", "linux/arm64"} {
		for _, tool := range []tool{cmake, ninja} {
			if w := tool.wheels[platform]; len(w.SHA256) != 2*sha256.Size || w.Size == 0 {
				t.Errorf("%s has no complete pin for %s: %+v", tool.name, platform, w)
			}
		}
	}
}
