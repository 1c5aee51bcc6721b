package cpp

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestOwnershipUnderSanitizers(t *testing.T) {
	if testing.Short() {
		t.Skip("compiles the library")
	}
	// A copy, unlike the compiler's own reading, tells the test cache which files matter.
	dir := t.TempDir()
	for _, files := range []fs.FS{Files, os.DirFS("testdata")} {
		if err := os.CopyFS(dir, files); err != nil {
			t.Fatal(err)
		}
	}
	sources, err := fs.Glob(Files, "host/*.cc")
	if err != nil {
		t.Fatal(err)
	}
	var whole strings.Builder
	for _, source := range append(sources, "host_test.cc") {
		fmt.Fprintf(&whole, "#include %q\n", source)
	}
	compile := exec.CommandContext(t.Context(), cmp.Or(os.Getenv("CXX"), "c++"),
		"-std=c++17", "-Wall", "-Wextra", "-Werror", "-g1", "-fsanitize=address", "-Iinclude", "-I.",
		"-pthread", "-rdynamic", "-o", "test", "-xc++", "-", "-ldl")
	compile.Dir, compile.Stdin = dir, strings.NewReader(whole.String())
	for _, command := range []*exec.Cmd{compile, exec.CommandContext(t.Context(), filepath.Join(dir, "test"))} {
		if output, err := command.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", command.Path, err, output)
		}
	}
}
