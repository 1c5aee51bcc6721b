// Package runtimes finds the native libraries that backends open, and installs
// pinned versions of them from Python packages: unpacked from a wheel, or compiled
// from source. It also builds the environments of Python models.
package runtimes

import (
	"context"
	"fmt"
	"strings"

	"neso/internal/infer"
)

// A Release is one pinned version of a runtime. It has Wheels or a Source.
type Release struct {
	Name    string // ours, and the wheels'
	Version string
	// Library and Extras are paths inside the wheel, or else among what was built and
	// in the source. They are installed side by side, under their base names.
	Library string
	Extras  []string
	Wheels  map[string]Wheel // by GOOS/GOARCH
	Source  *Source
	// Companions are unpacked beside the wheel.
	Companions []Companion
	// embedded marks the one that has neither, as its source is in the binary.
	embedded bool
}

// A Source is a CMake project inside a source distribution.
type Source struct {
	Project string // the Python package
	SHA256  string
	Size    int64
	Backend string   // the module that its pyproject.toml names as build-backend
	Dir     string   // of the project, inside the archive
	Headers []string // folders in Dir
	Target  string
	// Options are CMake's. One of Native and Portable is added to them.
	Options, Native, Portable []string
	CUDA                      bool // it needs nvcc
}

// A Wheel is one exact file. Its tags are fixed because we use none of its Python
// code: the same file serves whatever interpreter the user has.
type Wheel struct {
	Python, ABI, Platform string
	SHA256                string
	Size, LibrarySize     int64
	// Bundled are extras whose names differ between platforms.
	Bundled []string
}

// A Companion is a wheel of shared libraries that a release's own library needs.
type Companion struct {
	Project, Version string
	Wheel
}

func (r Release) String() string { return r.Name + " " + r.Version }

// Find is f.Library for r, whatever f's Catalog.
func (r Release) Find(ctx context.Context, f Finder) (string, error) {
	f.Catalog = Catalog{r}
	return f.Library(ctx, r.Name)
}

// Installed is f.Has for r, whatever f's Catalog.
func (r Release) Installed(f Finder) bool {
	f.Catalog = Catalog{r}
	return f.Has(r.Name)
}

// A Catalog is the backends' releases. Its methods also know the runtimes that are no
// backend's own: the host of C++ backends, and Python's environments.
type Catalog []Release

// Names lists the runtimes.
func (c Catalog) Names() []string {
	var names []string
	for _, r := range c {
		names = append(names, r.Name)
	}
	names = append(names, CPP, Python)
	for _, e := range allEditions() {
		names = append(names, e.name)
	}
	return names
}

// CheckName fails for a runtime that is not among Names.
func (c Catalog) CheckName(name string) error {
	if IsEnvironment(name) {
		return nil
	}
	_, err := c.lookup(name)
	return err
}

func (c Catalog) lookup(name string) (Release, error) {
	if name == CPP {
		return hostRelease(), nil
	}
	for _, r := range c {
		if r.Name == name {
			return r, nil
		}
	}
	names := c.Names()
	return Release{}, fmt.Errorf("unknown runtime %s: expected %s or %s", infer.Quote(name), strings.Join(names[:len(names)-1], ", "), names[len(names)-1])
}
