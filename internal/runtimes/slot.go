package runtimes

import (
	"cmp"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"strings"
)

// A slot is the place in the cache of one wheel's files, or of one build's.
type slot struct {
	Release
	wheel     Wheel
	portable  bool // of a build
	root, dir string
	// architectures are the cards that a build with CUDA is for, unless it is portable.
	architectures []string
}

// slot returns the one in use: of a compiled runtime, this processor's build unless
// the portable one is asked for, or the only one installed.
func (f *Finder) slot(r Release) (slot, error) {
	s, err := f.slotFor(r, f.Portable)
	if err != nil || r.Source == nil || s.installed() {
		return s, err
	}
	if portable, err := f.slotFor(r, true); err == nil && portable.installed() {
		return portable, nil
	}
	return s, nil
}

func (f *Finder) slotFor(r Release, portable bool) (slot, error) {
	root, err := f.root()
	if err != nil {
		return slot{}, err
	}
	s := slot{Release: r, root: root}
	words := []string{r.Name, r.Version, runtime.GOOS, runtime.GOARCH}
	if r.Source != nil && r.Source.CUDA && !portable && hostProcessor() != "" {
		s.architectures = hostArchitectures()
		portable = len(s.architectures) == 0
	}
	switch {
	case r.embedded: // one build serves every processor
	case r.Source == nil:
		var ok bool
		if s.wheel, ok = r.Wheels[hostPlatform]; !ok {
			return slot{}, fmt.Errorf("%s has no package for %s; build it, %s", r, hostPlatform, orNameLibrary(r.Name))
		}
	case portable || hostProcessor() == "":
		s.portable, words = true, append(words, "portable")
	default:
		words = append(words, "cpu", hostProcessor())
	}
	for _, architecture := range s.architectures {
		words = append(words, "sm"+architecture)
	}
	s.dir = filepath.Join(root, layout, strings.Join(words, "-"))
	if r.embedded && !s.installed() {
		s.dir = cmp.Or(shippedHost(), s.dir)
	}
	return s, nil
}

func (s slot) libraryPath() string { return filepath.Join(s.dir, path.Base(s.Library)) }

// installed checks sizes too, because mapping a truncated library kills the process.
func (s slot) installed() bool {
	if s.Source != nil || s.embedded || len(s.Companions) > 0 {
		return matchesManifest(s.dir)
	}
	return hasSize(s.libraryPath(), s.wheel.LibrarySize)
}

func hasSize(file string, size int64) bool {
	info, err := os.Stat(file)
	return err == nil && info.Size() == size
}

// elsewhere completes the advice to install with a network, which may mean on another machine.
func (s slot) elsewhere() string {
	if s.Source == nil {
		return ""
	}
	return " (with --portable, if on another kind of processor)"
}
