package runtimes

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"neso/cpp"
)

// CPP names the library that hosts backends which were built for Triton. It is compiled
// from source that the binary embeds, and so needs no network.
const CPP = "cpp"

// HostLibrary is its file name and soname, which those backends link against.
const HostLibrary = "libtritonserver.so"

// hostUnit includes all of its source.
const hostUnit = "host.cc"

var hostArguments = []string{
	"-std=c++17", "-O2", "-fPIC", "-fvisibility=hidden", "-pthread", "-Iinclude", "-Ihost", hostUnit,
	"-shared", "-Wl,-soname," + HostLibrary, "-Wl,--version-script=host/exports.map", "-ldl", "-o", HostLibrary,
}

// hostVersion is a digest of all that goes into the library, as its bridge to Go has no other version.
var hostVersion = sync.OnceValue(func() string {
	hash := sha256.New()
	fmt.Fprintf(hash, "%q", hostArguments)
	// Embedded files cannot fail to be read, and a folder reads as nothing.
	_ = fs.WalkDir(cpp.Files, ".", func(path string, _ fs.DirEntry, _ error) error {
		content, _ := cpp.Files.ReadFile(path)
		fmt.Fprintf(hash, "%q %d %s", path, len(content), content)
		return nil
	})
	return fmt.Sprintf("%x", hash.Sum(nil)[:6])
})

func hostRelease() Release {
	return Release{Name: CPP, Version: hostVersion(), Library: HostLibrary, embedded: true}
}

// shippedHost is the folder of the build that a package has beside this program, if
// that is of the same source and this system can load it.
var shippedHost = sync.OnceValue(func() string {
	program, err := os.Executable()
	dir := filepath.Join(filepath.Dir(program), "../lib/neso", CPP+"-"+hostVersion())
	if err != nil || !matchesManifest(dir) {
		return ""
	}
	// The package may have been built against a newer C or C++ library.
	ldd := exec.Command("ldd", filepath.Join(dir, HostLibrary))
	ldd.Env = append(ldd.Environ(), "LC_ALL=C")
	if said, _ := ldd.CombinedOutput(); bytes.Contains(said, []byte("not found")) {
		return ""
	}
	return dir
})

// compileHost builds the library in staging, and puts it in dir with the headers of its API.
func (s slot) compileHost(ctx context.Context, staging, dir string, p progress) error {
	compiler, err := s.findCompiler(cxxCompiler)
	if err != nil {
		return err
	}
	p.say("Installing %s in %s; compiling it takes seconds", s.Release, s.root)
	tree := filepath.Join(staging, "source")
	if err := os.CopyFS(tree, cpp.Files); err != nil {
		return unwritable(err)
	}
	// As one unit, the standard headers are read once, which takes a fifth of the time.
	var unit strings.Builder
	sources, _ := fs.Glob(cpp.Files, "host/*.cc") // the pattern is valid
	for _, source := range sources {
		fmt.Fprintf(&unit, "#include %q\n", source)
	}
	if err := os.WriteFile(filepath.Join(tree, hostUnit), []byte(unit.String()), 0o644); err != nil {
		return unwritable(err)
	}
	compile := buildCommand(ctx, staging, compiler[0], slices.Concat(compiler[1:], hostArguments)...)
	compile.Dir = tree
	if output, err := compile.CombinedOutput(); err != nil {
		return cmp.Or(ctx.Err(), fmt.Errorf("the compiler failed; name another that knows C++17 in CXX, %s\n%w", orNameLibrary(CPP), withOutput(err, string(output))))
	}
	if err := keep(os.DirFS(tree), HostLibrary, dir); err != nil {
		return err
	}
	if err := os.Rename(filepath.Join(tree, "include"), filepath.Join(dir, "include")); err != nil {
		return unwritable(err)
	}
	return writeManifest(dir, []string{HostLibrary})
}
