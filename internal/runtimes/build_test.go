package runtimes

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
)

const sampleProject = `cmake_minimum_required(VERSION 3.21)
project(sample C)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
add_library(base base.c)
set_target_properties(base PROPERTIES VERSION 1.0.0 SOVERSION 1)
target_compile_definitions(base PRIVATE ANSWER=${ANSWER})
add_library(sample sample.c)
target_link_libraries(sample base)
add_library(unwanted missing.c)
set_source_files_properties(missing.c PROPERTIES GENERATED ON)
`

// sampleSource publishes a small source distribution, whose build backend does not exist, as
// all that the real pip can find. Its library answers 1 if native and 2 if portable.
func sampleSource(t *testing.T, cmakeLists string) Release {
	t.Helper()
	if testing.Short() {
		t.Skip("needs pip and a compiler")
	}
	var archive bytes.Buffer
	deflated := gzip.NewWriter(&archive)
	w := tar.NewWriter(deflated)
	for name, content := range map[string]string{
		"pyproject.toml":          "[build-system]\nrequires = ['absent']\nbuild-backend = 'absent.build'\n",
		"vendor/CMakeLists.txt":   cmakeLists,
		"vendor/LICENSE":          "terms",
		"vendor/include/sample.h": "int answer(void);",
		"vendor/base.c":           "int base(void) { return ANSWER; }",
		"vendor/sample.c":         "int base(void); int answer(void) { return base(); }",
	} {
		must(t, w.WriteHeader(&tar.Header{Name: "sample_py-1.0/" + name, Mode: 0o644, Size: int64(len(content))}))
		_, err := io.WriteString(w, content)
		must(t, err)
	}
	must(t, errors.Join(w.Close(), deflated.Close()))
	index := t.TempDir()
	must(t, os.WriteFile(filepath.Join(index, "sample_py-1.0.tar.gz"), archive.Bytes(), 0o644))
	t.Setenv("PIP_NO_INDEX", "1")
	t.Setenv("PIP_FIND_LINKS", index)
	return Release{Name: "sample", Version: "1.0", Library: "libsample.so", Extras: []string{"LICENSE"}, Source: &Source{
		Project: "sample-py", SHA256: fmt.Sprintf("%x", sha256.Sum256(archive.Bytes())), Size: int64(archive.Len()),
		Backend: "absent.build", Dir: "sample_py-1.0/vendor", Headers: []string{"include"}, Target: "sample",
		Native: []string{"-DANSWER=1"}, Portable: []string{"-DANSWER=2"},
	}}
}

func emptySlot(t *testing.T, r Release) slot {
	t.Helper()
	s, err := (&Finder{Dir: filepath.Join(t.TempDir(), "with space")}).slot(r)
	must(t, err)
	return s
}

func wantAnswer(t *testing.T, library, want string) {
	t.Helper()
	const program = "import ctypes, sys; print(ctypes.CDLL(sys.argv[1]).answer(), end='')"
	if got, err := exec.CommandContext(t.Context(), "python3", "-c", program, library).CombinedOutput(); string(got) != want {
		t.Errorf("%s answers %q (%v), want %s", library, got, err, want)
	}
}

func wantOnlyTheLock(t *testing.T, s slot) {
	t.Helper()
	wantFiles(t, filepath.Dir(s.dir), filepath.Base(s.dir)+".lock")
}

func TestConcurrentBuildsMakeOneThatCanMove(t *testing.T) {
	s := emptySlot(t, sampleSource(t, sampleProject))
	t.Setenv("CFLAGS", "-no-such-flag")
	var said [3]strings.Builder
	var installs sync.WaitGroup
	for i := range said {
		installs.Go(func() {
			if err := s.install(t.Context(), newProgress(&said[i])); err != nil {
				t.Error(err)
			}
		})
	}
	installs.Wait()
	if all := said[0].String() + said[1].String() + said[2].String(); strings.Count(all, "Installing sample 1.0") != 1 {
		t.Errorf("want one build, got\n%s", all)
	}
	wantFiles(t, s.dir, "LICENSE", "include", "libbase.so", "libsample.so", "manifest.json")
	wantFiles(t, filepath.Join(s.dir, "include"), "sample.h")
	wantFiles(t, filepath.Dir(s.dir), filepath.Base(s.dir), filepath.Base(s.dir)+".lock")

	moved := filepath.Join(t.TempDir(), "moved")
	must(t, os.Rename(s.dir, moved))
	s.dir = moved
	wantAnswer(t, s.libraryPath(), "1")
	library, err := elf.Open(s.libraryPath())
	must(t, err)
	defer library.Close()
	if paths, _ := library.DynString(elf.DT_RPATH); !slices.Equal(paths, []string{"$ORIGIN"}) {
		t.Errorf("the library looks for others in %q", paths)
	}

	if !s.installed() {
		t.Error("a whole build does not count as installed")
	}
	must(t, os.Truncate(filepath.Join(moved, "libbase.so"), 100))
	if s.installed() {
		t.Error("a build with a truncated library counts as installed")
	}
}

func TestAnotherProcessorTakesOnlyThePortableBuild(t *testing.T) {
	r, finder := sampleSource(t, sampleProject), &Finder{Dir: t.TempDir()}
	inUse := func() slot {
		s, err := finder.slot(r)
		must(t, err)
		return s
	}
	host := hostProcessor
	defer func() { hostProcessor = host }()
	another := func() string { return "another" }

	must(t, inUse().install(t.Context(), newProgress(nil)))
	if hostProcessor = another; inUse().installed() {
		t.Fatalf("another processor would use %s", inUse().dir)
	}
	portable, err := finder.slotFor(r, true)
	must(t, err)
	must(t, portable.install(t.Context(), newProgress(nil)))
	wantAnswer(t, inUse().libraryPath(), "2")
	hostProcessor = host
	wantAnswer(t, inUse().libraryPath(), "1")
	finder.Portable = true
	wantAnswer(t, inUse().libraryPath(), "2")
}

func TestToolsThatAreOldOrBrokenAreFetchedAndBuild(t *testing.T) {
	if testing.Short() {
		t.Skip("downloads CMake and Ninja")
	}
	bin := t.TempDir()
	must(t, os.WriteFile(filepath.Join(bin, "cmake"), []byte("#!/bin/sh\necho cmake version 3.9.6\n"), 0o755))
	must(t, os.WriteFile(filepath.Join(bin, "ninja"), []byte("#!/bin/sh\nexit 127\n"), 0o755))
	t.Setenv("PATH", bin+":"+os.Getenv("PATH"))
	for _, needed := range []tool{cmake, ninja} {
		staging := t.TempDir()
		program, err := slot{}.find(t.Context(), needed, staging, newProgress(nil))
		if err != nil || !strings.HasPrefix(program, staging) {
			t.Fatalf("found %q and %v, want a fetched %s", program, err, needed.name)
		}
		t.Setenv("PATH", filepath.Dir(program)+":"+os.Getenv("PATH"))
	}
	s := emptySlot(t, sampleSource(t, sampleProject))
	must(t, s.install(t.Context(), newProgress(nil)))
	wantAnswer(t, s.libraryPath(), "1")
}

func TestFailedBuildGivesTheCompilersWords(t *testing.T) {
	r := sampleSource(t, sampleProject)
	r.Source.Native = []string{"-DANSWER=undeclared_name"}
	s := emptySlot(t, r)
	wantError(t, s.install(t.Context(), newProgress(nil)), "the compiler failed", "CC and CXX", "base.c", "undeclared_name")
	wantOnlyTheLock(t, s)
}

func TestCancelledBuildEndsItsCompilers(t *testing.T) {
	// The step holds the pipe open for as long as it lives.
	pipe := filepath.Join(t.TempDir(), "pipe")
	must(t, exec.CommandContext(t.Context(), "mkfifo", pipe).Run())
	s := emptySlot(t, sampleSource(t, fmt.Sprintf(`cmake_minimum_required(VERSION 3.21)
project(sample NONE)
add_custom_target(sample COMMAND sleep 3600 > %s)`, pipe)))

	ctx, cancel := context.WithCancel(t.Context())
	stepEnded := make(chan struct{})
	go func() {
		defer close(stepEnded)
		if step, err := os.Open(pipe); err == nil {
			defer step.Close()
			cancel()
			_, _ = io.Copy(io.Discard, step)
		}
	}()
	defer cancel()
	if err := s.install(ctx, newProgress(nil)); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v, want the context's error", err)
	}
	<-stepEnded
	wantOnlyTheLock(t, s)
}

func TestBuildLogSortsLinesHoweverTheyArrive(t *testing.T) {
	var log buildLog
	for _, b := range []byte("[1/8] Building a.o\nFAILED: b.o\n[2/8] Building c.o\n[3/8") {
		_, _ = log.Write([]byte{b})
	}
	if got := log.percent.Load(); got != 25 || string(log.complaints) != "FAILED: b.o\n" {
		t.Errorf("%d%% and %q", got, log.complaints)
	}
}
