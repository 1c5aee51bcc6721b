package runtimes

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

const gpuSuffix = "-gpu"

// FindFramework returns nil if no backend of that name runs in a Python worker.
func FindFramework(name string) *Framework {
	if i := slices.IndexFunc(Frameworks, func(f Framework) bool { return f.Name == name }); i >= 0 {
		return &Frameworks[i]
	}
	return nil
}

// An edition is one build of a framework, under the name that 'neso runtime' knows it by.
type edition struct {
	*Framework
	Build
	name string
}

// editions has the smaller first.
func (fw *Framework) editions() []edition {
	cpu, gpu := edition{fw, fw.CPU, fw.Name}, edition{fw, fw.GPU, fw.Name + gpuSuffix}
	switch {
	case !fw.GPU.Exists():
		return []edition{cpu}
	case !fw.CPU.Exists():
		return []edition{{fw, fw.GPU, fw.Name}}
	}
	return []edition{cpu, gpu}
}

func allEditions() (all []edition) {
	for _, fw := range slices.Concat(Frameworks, tools) {
		all = append(all, fw.editions()...)
	}
	return all
}

func findEdition(name string) (edition, bool) {
	all := allEditions()
	if i := slices.IndexFunc(all, func(e edition) bool { return e.name == name }); i >= 0 {
		return all[i], true
	}
	return edition{}, false
}

// IsEnvironment reports whether a runtime is a Python environment, and not a library.
func IsEnvironment(name string) bool {
	_, ok := findEdition(name)
	return ok || name == Python
}

func (e edition) venv(base Interpreter) venv {
	packages := packageSet(e.name)
	return venv{
		base: base, kind: e.name, key: packages.wanted(), packages: packages,
		what: fmt.Sprintf("%s %s (about %.1f GB) for %v", e.name, e.Version, float64(e.Size)/1e9, base),
	}
}

// installed returns the Python of its environment, if that has been built.
func (e edition) installed(f *Finder, base Interpreter) (python string, ok bool) {
	folder, err := e.venv(base).folder(f)
	if err != nil {
		return "", false
	}
	dir, ok := folder.Find()
	return pythonIn(dir), ok
}

// Has reports whether a package is installed, without importing it.
func (i Interpreter) Has(name string) bool {
	return slices.ContainsFunc(i.Packages, func(dir string) bool {
		_, err := os.Stat(filepath.Join(dir, name, "__init__.py"))
		editable, _ := filepath.Glob(filepath.Join(globEscaper.Replace(dir), "__editable__."+name+"-*.pth"))
		return err == nil || len(editable) > 0
	})
}

// FrameworkPython returns the user's --python if that has the framework, and otherwise an
// environment with the pinned version, which it installs if need be. Where there are two
// builds, that for GPUs is used whenever it is there, but installed only if it is needed.
func (f *Finder) FrameworkPython(ctx context.Context, fw *Framework, needsGPU bool) (string, error) {
	base, err := f.BasePython(ctx)
	if err != nil || f.Python != "" && base.Has(fw.Package) {
		return base.Path, err
	}
	editions := fw.editions()
	fullest := editions[len(editions)-1]
	if _, ok := fullest.installed(f, base); ok || needsGPU {
		return f.installEdition(ctx, fullest, base)
	}
	return f.installEdition(ctx, editions[0], base)
}

// editionPython is FrameworkPython for one build.
func (f *Finder) editionPython(ctx context.Context, e edition) (string, error) {
	base, err := f.BasePython(ctx)
	if err != nil || f.Python != "" && base.Has(e.Package) {
		return base.Path, err
	}
	return f.installEdition(ctx, e, base)
}

func (f *Finder) installEdition(ctx context.Context, e edition, base Interpreter) (string, error) {
	orOwn := fmt.Sprintf("or name a Python that has %s with --python", e.Package)
	python, err := f.venv(ctx, e.venv(base))
	switch {
	case errors.Is(err, ErrOffline):
		return "", fmt.Errorf("%w; run 'neso runtime install %s' with a network, %s", err, e.name, orOwn)
	case err != nil:
		return "", fmt.Errorf("%w\nCheck the network, pip's index settings and that it is released for %v, %s", err, base, orOwn)
	}
	return python, nil
}

func (f *Finder) editionStatuses(ctx context.Context) (statuses []Status) {
	base, err := f.BasePython(ctx) // pythonStatus reports the error
	for _, e := range allEditions() {
		status := Status{Name: e.name, Version: e.Version, State: NotInstalled}
		switch python, ok := e.installed(f, base); {
		case err != nil:
		case f.Python != "" && base.Has(e.Package):
			status = Status{Name: e.name, State: Own, Library: base.Path}
		case ok:
			status.State, status.Library = Installed, python
		}
		statuses = append(statuses, status)
	}
	return statuses
}
