package runtimes

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"neso/internal/infer"
)

// layout names the arrangement of files in the cache. Change it with the
// arrangement, so that old and new binaries can share one cache.
const layout = "v1"

const hostPlatform = runtime.GOOS + "/" + runtime.GOARCH

// A Finder locates runtimes. The zero value uses the user's cache and installs
// there silently. It is safe for concurrent use, as is its folder by many processes.
type Finder struct {
	// Catalog has the native libraries that it can install.
	Catalog Catalog `json:"-"`
	// Dir holds the installed runtimes. Empty means neso/runtimes in the user's cache.
	Dir string
	// Offline forbids installing what needs a network.
	Offline bool
	// Portable has a runtime that is compiled be the build for every processor, as an image needs.
	Portable bool
	// Consent, if set, is asked before anything is installed, and its error prevents that.
	Consent func(what string) error `json:"-"`
	// Libraries are the user's own files, by runtime name. They come before Dir.
	Libraries map[string]string
	// Python is the user's own interpreter for models, or empty.
	Python string
	// IgnoreRequirements has a model's requirements.txt count for nothing, as on Triton.
	IgnoreRequirements bool
	// Progress, if set, is told how an install goes: with a bar if it is a terminal,
	// and otherwise with one line to each Write.
	Progress io.Writer
}

// Library returns the absolute path of a runtime's shared library or interpreter,
// which it installs if need be. That can take minutes.
func (f *Finder) Library(ctx context.Context, name string) (string, error) {
	return f.library(ctx, name, f.slot)
}

// Install is Library, except that a runtime which is compiled has to be the given
// build of it: the portable one, or else the one for this processor.
func (f *Finder) Install(ctx context.Context, name string, portable bool) (string, error) {
	return f.library(ctx, name, func(r Release) (slot, error) { return f.slotFor(r, portable) })
}

func (f *Finder) library(ctx context.Context, name string, choose func(Release) (slot, error)) (string, error) {
	if name == Python {
		return f.DefaultPython(ctx)
	}
	if e, ok := findEdition(name); ok {
		return f.editionPython(ctx, e)
	}
	r, err := f.Catalog.lookup(name)
	if err != nil {
		return "", err
	}
	if own, ok := f.Libraries[name]; ok {
		return ownLibrary(name, own)
	}
	s, err := choose(r)
	if err != nil {
		return "", err
	}
	if s.installed() {
		return s.libraryPath(), nil
	}
	if f.Offline && !r.embedded {
		return "", fmt.Errorf("%s is not installed in %s, and --offline forbids fetching it; run 'neso runtime install %s' with a network%s, %s",
			r, s.root, name, s.elsewhere(), orNameLibrary(name))
	}
	if err := f.consent(r.String()); err != nil {
		return "", err
	}
	if err := s.install(ctx, newProgress(f.Progress)); err != nil {
		return "", fmt.Errorf("cannot install %s: %w", r, err)
	}
	return s.libraryPath(), nil
}

func (f *Finder) consent(what string) error {
	if f.Consent == nil {
		return nil
	}
	return f.Consent(what)
}

// A State says whether a runtime can be used as things stand.
type State string

// The states.
const (
	Installed    State = "installed"
	NotInstalled State = "not installed"
	Own          State = "own library"
)

// A Status describes one runtime.
type Status struct {
	Name    string
	Version string // empty for the user's own library
	State   State
	Library string // empty if not installed
	// Portable marks a build for every processor, of a runtime that is compiled.
	Portable bool
}

// List describes every runtime, and installs none.
func (f *Finder) List(ctx context.Context) ([]Status, error) {
	statuses := make([]Status, 0, len(f.Catalog))
	for _, r := range append(slices.Clip(f.Catalog), hostRelease()) {
		status, err := f.status(r)
		if err != nil {
			return nil, err
		}
		statuses = append(statuses, status)
	}
	python, err := f.pythonStatus(ctx)
	return append(append(statuses, python), f.editionStatuses(ctx)...), err
}

func (f *Finder) status(r Release) (Status, error) {
	if own, ok := f.Libraries[r.Name]; ok {
		library, err := ownLibrary(r.Name, own)
		return Status{Name: r.Name, State: Own, Library: library}, err
	}
	if _, exists := r.Wheels[hostPlatform]; !exists && r.Source == nil && !r.embedded {
		return Status{Name: r.Name, Version: r.Version, State: NotInstalled}, nil
	}
	s, err := f.slot(r)
	if err != nil {
		return Status{}, err
	}
	if !s.installed() {
		return Status{Name: r.Name, Version: r.Version, State: NotInstalled}, nil
	}
	return Status{Name: r.Name, Version: r.Version, State: Installed, Library: s.libraryPath(), Portable: s.portable}, nil
}

func ownLibrary(name, file string) (string, error) {
	info, err := os.Stat(file)
	if err != nil {
		return "", fmt.Errorf("--runtime-library %s: %w", name, err)
	}
	if info.IsDir() {
		return "", fmt.Errorf("--runtime-library %s: %s is a folder; name the shared library in it", name, infer.Quote(file))
	}
	// The dynamic loader would search its own path for a bare file name.
	return filepath.Abs(file)
}

func orNameLibrary(name string) string {
	return fmt.Sprintf("or name a library that you have with --runtime-library %s=PATH", name)
}

func (f *Finder) root() (string, error) {
	if f.Dir != "" {
		return filepath.Abs(f.Dir)
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("no folder for runtimes: %w; name one with --runtime-dir", err)
	}
	return filepath.Abs(filepath.Join(cache, "neso", "runtimes"))
}
