package locate

import (
	"debug/elf"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"

	"neso/internal/infer"
	"neso/internal/repository"
	"neso/internal/runtimes"
)

const executeHook = "TRITONBACKEND_ModelInstanceExecute"

var machines = map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}

// Links are what a library takes from others and gives to them. All are empty for one
// that has no section headers, which only the dynamic loader can judge.
type Links struct {
	path string
	// imports and exports are only the names that have TRITON in them.
	imports, exports []string
	needed           []string
}

// Inspect refuses a file that could not be loaded as a backend by any server on this machine.
func Inspect(path string) (*Links, error) {
	l, err := read(path)
	if err != nil {
		return nil, err
	}
	for _, name := range l.needed {
		if strings.HasPrefix(name, "libtritonserver") && name != runtimes.HostLibrary {
			return nil, refuse(path, "links against %s, a renamed copy of Triton's own server; point a copy of it back with: patchelf --replace-needed %s %s FILE",
				infer.Quote(name), infer.Printable(name), runtimes.HostLibrary)
		}
	}
	switch {
	case slices.Contains(l.exports, executeHook):
	case slices.ContainsFunc(l.exports, func(name string) bool { return strings.HasPrefix(name, "_Z") && strings.Contains(name, executeHook) }):
		return nil, refuse(path, `exports %s under a C++ name; declare it extern "C"`, executeHook)
	case l.needed != nil && !slices.ContainsFunc(l.needed, mayHoldHooks):
		return nil, refuse(path, "does not export %s, as every backend must; define it, with default visibility and in any version script", executeHook)
	}
	return l, nil
}

// mayHoldHooks reports whether a dependency could be the rest of the backend.
func mayHoldHooks(needed string) bool {
	name, _, _ := strings.Cut(needed, ".so")
	return !strings.HasPrefix(name, "ld-") && !slices.Contains([]string{"libc", "libm", "libdl", "librt", "libpthread", "libgcc_s", "libstdc++", "libtritonserver"}, name)
}

// CheckAgainst names all the functions of the API that the library calls and host lacks.
// The dynamic loader would name only the first.
func (l *Links) CheckAgainst(host string) error {
	offered, err := Functions(host)
	if err != nil || len(offered) == 0 {
		return err
	}
	missing := slices.DeleteFunc(slices.Clone(l.imports), func(name string) bool { return !isAPI(name) || slices.Contains(offered, name) })
	if len(missing) == 0 {
		return nil
	}
	const mostNamed = 20
	named := strings.Join(missing[:min(len(missing), mostNamed)], ", ")
	if len(missing) > mostNamed {
		named += fmt.Sprintf(" and %d more", len(missing)-mostNamed)
	}
	return infer.Errorf(infer.Unsupported, "backend library %s calls %s, which this server's %s does not have; "+
		"use a build of the backend for an older Triton, or a newer Neso", infer.Quote(l.path), infer.Printable(named), runtimes.HostLibrary)
}

// Functions lists those of Triton's API that a library exports, in order.
func Functions(path string) ([]string, error) {
	l, err := read(path)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(l.exports, func(name string) bool { return !isAPI(name) }), nil
}

func isAPI(name string) bool {
	return strings.HasPrefix(name, "TRITONBACKEND_") || strings.HasPrefix(name, "TRITONSERVER_")
}

func refuse(path, format string, args ...any) error {
	return infer.Invalidf("backend library %s %s", infer.Quote(path), fmt.Sprintf(format, args...))
}

func read(path string) (_ *Links, err error) {
	if err := repository.CheckArtifact(path); err != nil {
		return nil, err
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	damaged := func(why any) error {
		return refuse(path, "is damaged or cut short (%s); copy it again", infer.Printable(fmt.Sprint(why)))
	}
	defer func() {
		// debug/elf says that malformed input may make it panic.
		if why := recover(); why != nil {
			err = damaged(why)
		}
	}()
	var magic [len(elf.ELFMAG)]byte
	if _, err := file.ReadAt(magic[:], 0); err != nil || string(magic[:]) != elf.ELFMAG {
		return nil, refuse(path, "is not a Linux shared library; build the backend for Linux, with -shared")
	}
	object, err := elf.NewFile(file)
	if err != nil {
		return nil, damaged(err)
	}
	if here, known := machines[runtime.GOARCH]; known && (object.Machine != here || object.Class != elf.ELFCLASS64) {
		return nil, refuse(path, "is built for %s, and this machine is %s; use a build for this one", describe(object.Machine, object.Class), describe(here, elf.ELFCLASS64))
	}
	if object.Type != elf.ET_DYN {
		return nil, refuse(path, "is a program or an object file; link it with -shared")
	}
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	for _, segment := range object.Progs {
		if size := uint64(info.Size()); segment.Off > size || segment.Filesz > size-segment.Off {
			return nil, damaged("a segment lies beyond its end")
		}
	}
	return linksOf(path, object), nil
}

func linksOf(path string, object *elf.File) *Links {
	l := &Links{path: path}
	symbols, err := object.DynamicSymbols()
	if err != nil {
		return l
	}
	for _, symbol := range symbols {
		switch {
		case !strings.Contains(symbol.Name, "TRITON"):
		case symbol.Section != elf.SHN_UNDEF:
			l.exports = append(l.exports, symbol.Name)
		case elf.ST_BIND(symbol.Info) != elf.STB_WEAK:
			l.imports = append(l.imports, symbol.Name)
		}
	}
	slices.Sort(l.imports)
	slices.Sort(l.exports)
	if needed, err := object.ImportedLibraries(); err == nil {
		l.needed = append([]string{}, needed...)
	}
	return l
}

func describe(machine elf.Machine, class elf.Class) string {
	name := strings.ToLower(strings.TrimPrefix(machine.String(), "EM_"))
	if class == elf.ELFCLASS32 {
		return "32-bit " + name
	}
	return name
}
