package runtimes

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"testing/fstest"
)

// usePins stands files in for the embedded ones, and tools for the known ones.
func usePins(t *testing.T, files map[string]string, with ...Framework) {
	knownFiles, knownTools := pinFiles, tools
	t.Cleanup(func() { pinFiles, tools = knownFiles, knownTools })
	pins := fstest.MapFS{}
	for name, text := range files {
		pins["pins/"+name] = &fstest.MapFile{Data: []byte(text)}
	}
	pinFiles, tools = pins, with
}

func TestEveryEnvironmentHasACurrentLockOrAReason(t *testing.T) {
	sets := map[packageSet]string{Python: numPyFor(Interpreter{})}
	for _, e := range allEditions() {
		sets[packageSet(e.name)] = e.Version
	}
	entry := regexp.MustCompile(`^[a-z0-9-]+==[\w.+!]+( ; [\w ".=]+)?( --hash=sha256:[0-9a-f]{64})+\n$`)
	for set, version := range sets {
		if !strings.Contains(set.wanted(), "=="+version) {
			t.Errorf("pins/%s.in does not ask for %s", set, version)
		}
		lock := set.read(".lock")
		if strings.HasPrefix(set.read(".in"), "# No lock: ") && lock == "" {
			continue
		}
		if !strings.Contains(lock, fmt.Sprintf("\n# input %x\n", sha256.Sum256([]byte(set.wanted())))) {
			t.Errorf("pins/%s.lock was not made from this %s.in; run 'make pin'", set, set)
		}
		if _, ok := set.lockFor(Interpreter{ABI: "cpython-312-x86_64-linux-gnu"}); !ok || !strings.Contains(lock, "\nnumpy==") {
			t.Errorf("pins/%s.lock lacks Python 3.12 or NumPy", set)
		}
		for line := range strings.Lines(strings.ReplaceAll(lock, " \\\n   ", "")) {
			if line[0] != '#' && !entry.MatchString(line) {
				t.Errorf("pins/%s.lock has %q, which is not a version with hashes", set, line)
			}
		}
	}
}

func TestTheDefaultEnvironmentIsNamedAfterItsNumPy(t *testing.T) {
	for minor := oldestMinor; minor <= 15; minor++ {
		base := Interpreter{Version: [3]int{3, minor}, ABI: fmt.Sprintf("cpython-3%d-aarch64-linux-gnu", minor)}
		lock, ok := packageSet(Python).lockFor(base)
		if !ok || !regexp.MustCompile(fmt.Sprintf(`\nnumpy==%s ; .*"3\.%d"`, numPyFor(base), minor)).MatchString(lock) {
			t.Errorf("the lock does not give NumPy %s to %v", numPyFor(base), base)
		}
	}
}

// A case here may change only with the version of its runtime.
func TestEnvironmentsInstalledWithoutALockAreStillFound(t *testing.T) {
	const withTensorFlow = "\nprotobuf==7.37.1\nnumpy==2.4.6; python_version >= \"3.11\"\nml_dtypes==0.7.0; python_version >= \"3.11\""
	f := &Finder{Dir: t.TempDir(), Offline: true}
	base, err := f.BasePython(t.Context())
	must(t, err)
	for name, key := range map[string]string{
		Python:           numPyFor(base),
		"tensorflow":     "tensorflow-cpu==2.22.0; platform_machine == \"x86_64\"\ntensorflow==2.22.0; platform_machine != \"x86_64\"" + withTensorFlow,
		"tensorflow-gpu": "tensorflow[and-cuda]==2.22.0" + withTensorFlow,
		"pytorch":        "torch==2.16.0",
		"tensorrt":       "tensorrt-cu13==11.4.0.106\ncuda-bindings==13.5.1",
		"vllm":           "vllm==0.35.0",
		"tensorrtllm":    "tensorrt-llm==1.2.1",
	} {
		sum := sha256.Sum256(fmt.Appendf(nil, "%s [3 %d] %s %s\n", base.Base, base.Version[1], runtime.GOARCH, key))
		must(t, os.MkdirAll(filepath.Join(f.Dir, "v1", fmt.Sprintf("%s-%x", name, sum[:10])), 0o755))
		v := defaultVenv(base)
		if e, ok := findEdition(name); ok {
			v = e.venv(base)
		}
		if _, err := f.venv(t.Context(), v); err != nil {
			t.Error(err)
		}
	}
}

func TestALockDecidesWhatIsInstalled(t *testing.T) {
	if testing.Short() {
		t.Skip("needs pip")
	}
	index := publish(t, "numpy", "abacus", "beads")
	var said strings.Builder
	f := &Finder{Dir: t.TempDir(), Progress: &said}
	base, err := f.BasePython(t.Context())
	must(t, err)
	f.Python = base.Path // quicker than a version manager's script
	if _, ok := packageSet(Python).lockFor(base); !ok {
		t.Errorf("the default environment has no lock for the ABI %q", base.ABI)
	}
	lock := "#\n# for " + base.ABI + "\n"
	wheelOf := func(name string) string { return filepath.Join(index, name+"-1.0-py3-none-any.whl") }
	var genuine []byte
	for _, name := range []string{"numpy", "abacus", "beads"} {
		genuine, err = os.ReadFile(wheelOf(name))
		must(t, err)
		lock += fmt.Sprintf("%s==1.0 --hash=sha256:%x\n", name, sha256.Sum256(genuine))
	}
	usePins(t, map[string]string{"abacus.in": "abacus==1.0", "abacus.lock": lock},
		Framework{Name: "abacus", Package: "abacus", Version: "1.0", CPU: Build{Size: 1e8}})
	if FindFramework("abacus") != nil {
		t.Error("a tool is taken for a backend")
	}

	must(t, os.WriteFile(wheelOf("beads"), append([]byte("x"), genuine...), 0o644))
	_, err = f.Library(t.Context(), "abacus")
	wantError(t, err, "DO NOT MATCH THE HASHES", "beads", "--python")

	must(t, os.WriteFile(wheelOf("beads"), genuine, 0o644))
	python, err := f.Library(t.Context(), "abacus")
	must(t, err)
	if got, err := Inspect(t.Context(), python); err != nil || !got.Has("beads") {
		t.Errorf("%s lacks a package of its lock: %v", python, err)
	}
	if strings.Contains(said.String(), "no lock") {
		t.Errorf("it said %q", &said)
	}
}

func TestALockCoversOnlyTheInterpretersThatItNames(t *testing.T) {
	for _, abi := range []string{"", "cpython-314t-x86_64-linux-gnu", "cpython-312-x86_64-linux-musl", "cpython-399-x86_64-linux-gnu"} {
		if _, ok := packageSet(Python).lockFor(Interpreter{ABI: abi}); ok {
			t.Errorf("%q would be given hashes of wheels that it cannot use", abi)
		}
	}
}
