package runtimes

import (
	"archive/zip"
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// publish makes empty packages the only ones that the real pip can find.
func publish(t *testing.T, names ...string) (index string) {
	index = t.TempDir()
	for _, name := range names {
		var archive bytes.Buffer
		w := zip.NewWriter(&archive)
		for path, content := range map[string]string{
			name + "/__init__.py":            "",
			name + "-1.0.dist-info/METADATA": fmt.Sprintf("Metadata-Version: 2.1\nName: %s\nVersion: 1.0\n", name),
			name + "-1.0.dist-info/WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
			name + "-1.0.dist-info/RECORD":   "",
		} {
			file, err := w.Create(path)
			must(t, err)
			_, err = file.Write([]byte(content))
			must(t, err)
		}
		must(t, w.Close())
		must(t, os.WriteFile(filepath.Join(index, name+"-1.0-py3-none-any.whl"), archive.Bytes(), 0o644))
	}
	t.Setenv("PIP_NO_INDEX", "1")
	t.Setenv("PIP_FIND_LINKS", index)
	return index
}

func TestAFrameworksEnvironmentIsChosenInOrder(t *testing.T) {
	if testing.Short() {
		t.Skip("needs pip")
	}
	publish(t, "numpy", "abacus", "abacus_cuda")
	usePins(t, map[string]string{"abacus.in": "numpy\nabacus==1.0", "abacus-gpu.in": "numpy\nabacus==1.0\nabacus_cuda"})
	known := Frameworks
	t.Cleanup(func() { Frameworks = known })
	Frameworks = []Framework{{
		Name: "abacus", Package: "abacus", Version: "1.0",
		CPU: Build{Size: 1e8},
		GPU: Build{Size: 3e9},
	}}
	var said strings.Builder
	f := &Finder{Dir: t.TempDir(), Offline: true, Progress: &said}
	choose := func(needsGPU bool) string {
		t.Helper()
		python, err := f.FrameworkPython(t.Context(), &Frameworks[0], needsGPU)
		must(t, err)
		return python
	}
	expectStates := func(want ...State) {
		t.Helper()
		var got []State
		for _, status := range f.editionStatuses(t.Context()) {
			got = append(got, status.State)
		}
		if !slices.Equal(got, want) {
			t.Errorf("the states are %q, want %q", got, want)
		}
	}

	_, err := f.FrameworkPython(t.Context(), &Frameworks[0], true)
	wantError(t, err, "about 3.0 GB", "'neso runtime install abacus-gpu'", "--python")

	// A Python that lacks the framework is only the base of its environment.
	f.Offline, f.Python = false, "python3"
	cpu := choose(false)
	if !strings.Contains(said.String(), "Installing abacus 1.0 (about 0.1 GB)") || !strings.Contains(said.String(), "abacus has no lock for cpython-3") {
		t.Errorf("it said %q", &said)
	}
	expectStates(Installed, NotInstalled)

	gpu := choose(true)
	if interpreter, err := Inspect(t.Context(), gpu); err != nil || !interpreter.Has("abacus_cuda") {
		t.Errorf("a model that needs a card got %s, %v", gpu, err)
	}
	if got := choose(false); got != gpu {
		t.Errorf("with both builds installed, got %s", got)
	}

	f.Python = cpu
	if got := choose(true); got != cpu {
		t.Errorf("--python has the framework, but got %s", got)
	}
	expectStates(Own, Own)
}
