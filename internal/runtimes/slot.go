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
	release
	wheel     wheel
	portable  bool // of a build
	root, dir string
	// architectures are the cards that a build with CUDA is for, unless it is portable.
	architectures []string
}

// slot returns the one in use: of a compiled runtime, this processor's build unless
// the portable one is asked for, or the only one installed.
func (f *Finder) slot(r release) (slot, error) {
	s, err := f.slotFor(r, f.Portable)
	if err != nil || r.source == nil || s.installed() {
		return s, err
	}
	if portable, err := f.slotFor(r, true); err == nil && portable.installed() {
		return portable, nil
	}
	return s, nil
}

func (f *Finder) slotFor(r release, portable bool) (slot, error) {
	root, err := f.root()
	if err != nil {
		return slot{}, err
	}
	s := slot{release: r, root: root}
	words := []string{r.name, r.version, runtime.GOOS, runtime.GOARCH}
	if r.source != nil && r.source.cuda && !portable && hostProcessor() != "" {
		s.architectures = hostArchitectures()
		portable = len(s.architectures) == 0
	}
	switch {
	case r.embedded: // one build serves every processor
	case r.source == nil:
		var ok bool
		if s.wheel, ok = r.wheels[hostPlatform]; !ok {
			return slot{}, fmt.Errorf("%s has no package for %s; build it, %s", r, hostPlatform, orNameLibrary(r.name))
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

func (s slot) libraryPath() string { return filepath.Join(s.dir, path.Base(s.library)) }

// installed checks sizes too, because mapping a truncated library kills the process.
func (s slot) installed() bool {
	if s.source != nil || s.embedded || len(s.companions) > 0 {
		return matchesManifest(s.dir)
	}
	return hasSize(s.libraryPath(), s.wheel.librarySize)
}

func hasSize(file string, size int64) bool {
	info, err := os.Stat(file)
	return err == nil && info.Size() == size
}

// elsewhere completes the advice to install with a network, which may mean on another machine.
func (s slot) elsewhere() string {
	if s.source == nil {
		return ""
	}
	return " (with --portable, if on another kind of processor)"
}
