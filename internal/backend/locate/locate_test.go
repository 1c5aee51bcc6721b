package locate

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"neso/internal/pb"
)

func write(t *testing.T, path string, content []byte) string {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, content, 0o644)); err != nil {
		t.Fatal(err)
	}
	return path
}

func checkSays(t *testing.T, err error, want string) {
	t.Helper()
	if want == "" && err != nil || want != "" && (err == nil || !strings.Contains(err.Error(), want)) {
		t.Errorf("got %v, want %q", err, want)
	}
}

func TestTheNearestLibraryIsFound(t *testing.T) {
	root := t.TempDir()
	t.Chdir(root)
	search, cfg := Search{BackendDir: "backends/"}, &pb.ModelConfig{Backend: "mine"}
	_, err := search.Find(cfg, "m", "m/1")
	checkSays(t, err, "'libtriton_mine.so' in 'm/1', 'm', 'backends/mine'; put it")
	for _, dir := range []string{"backends/mine", "m", "m/1"} {
		path := write(t, filepath.Join(root, dir, "libtriton_mine.so"), nil)
		if found, err := search.Find(cfg, "m", "m/1"); err != nil || found.Path != path || found.Dir != filepath.Dir(path) {
			t.Errorf("with one in %s: got %+v, %v", dir, found, err)
		}
	}

	path := write(t, filepath.Join(root, "m/lib/other.so"), nil)
	found, err := search.Find(&pb.ModelConfig{Backend: "mine", Runtime: "lib/other.so"}, "m", "m/1")
	if err != nil || found.Path != path || found.Dir != filepath.Join(root, "m") {
		t.Errorf("by runtime: got %+v, %v", found, err)
	}
}

func TestNoNameLeadsOutOfTheFolders(t *testing.T) {
	t.Chdir(t.TempDir())
	write(t, "backends/mine/.keep", nil)
	write(t, "m/1/.keep", nil)
	outside, _ := filepath.Abs(write(t, "outside.so", nil))
	for _, cfg := range []*pb.ModelConfig{
		{Backend: "mine", Runtime: "../outside.so"},
		{Backend: "mine", Runtime: outside},
		{Backend: "..", Runtime: "outside.so"},
		{Backend: "mine/../..", Runtime: "outside.so"},
	} {
		if found, ok := (&Search{BackendDir: "backends"}).FindAny(cfg, "m"); ok {
			t.Errorf("%v: found %s", cfg, found.Path)
		}
	}
}

func TestSettingsAreMerged(t *testing.T) {
	t.Chdir(t.TempDir())
	write(t, "m/libtriton_mine.so", nil)
	search := Search{BackendDir: "/opt/backends/", AutoComplete: true, MinComputeCapability: 7.5, Settings: map[string]map[string]string{
		"": {"a": "all", "b": "all"}, "mine": {"b": `"own"`}, "other": {"c": "not mine"},
	}}
	found, err := search.Find(&pb.ModelConfig{Backend: "mine"}, "m", "m/1")
	var got map[string]map[string]string
	checkSays(t, errors.Join(err, json.Unmarshal([]byte(found.Settings), &got)), "")
	if diff := cmp.Diff(map[string]map[string]string{"cmdline": {
		"a": "all", "b": `"own"`, "auto-complete-config": "true", "backend-directory": "/opt/backends",
		"default-max-batch-size": "4", "min-compute-capability": "7.500000",
	}}, got); diff != "" {
		t.Error(diff)
	}
}

func compile(t *testing.T, source string, flags ...string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "lib.so")
	cmd := exec.CommandContext(t.Context(), "c++", append([]string{"-shared", "-fPIC", "-nostdlib", "-o", path, "-Wl,--no-as-needed", "-xc++", "-", "-xnone"}, flags...)...)
	cmd.Stdin = strings.NewReader(source)
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return path
}

const hook = `extern "C" void TRITONBACKEND_ModelInstanceExecute() {}`

func TestFilesThatCannotLoadAreRefused(t *testing.T) {
	good := compile(t, hook)
	whole, err := os.ReadFile(good)
	checkSays(t, err, "")
	file := func(content []byte) string { return write(t, filepath.Join(t.TempDir(), "lib.so"), content) }
	patched := func(offset int, value uint16) string {
		content := append([]byte{}, whole...)
		binary.LittleEndian.PutUint16(content[offset:], value)
		return file(content)
	}
	const typeOffset, machineOffset, riscV = 16, 18, 243
	for want, path := range map[string]string{
		"":                                 good,
		"is empty":                         file(nil),
		"is not a Linux shared library":    file([]byte("MZ, as on Windows")),
		"is damaged or cut short":          file(whole[:len(whole)/2]),
		"is built for riscv, and this":     patched(machineOffset, riscV),
		"is a program or an object file":   patched(typeOffset, 1),
		`declare it extern "C"`:            compile(t, "void TRITONBACKEND_ModelInstanceExecute() {}"),
		"does not export TRITONBACKEND_":   compile(t, hook, "-fvisibility=hidden"),
		"needed libtritonserver-1a.so lib": compile(t, hook, compile(t, "", "-Wl,-soname,libtritonserver-1a.so")),
	} {
		_, err := Inspect(path)
		checkSays(t, err, want)
	}
	_, err = Inspect(compile(t, "", good))
	checkSays(t, err, "") // its dependency has the hook
}

func TestEveryMissingFunctionIsNamed(t *testing.T) {
	host := compile(t, `extern "C" void TRITONSERVER_Old() {}`)
	links, err := Inspect(compile(t, hook+`extern "C" {
		void TRITONSERVER_Old(), TRITONSERVER_New(), TRITONBACKEND_Newer(), elsewhere();
		__attribute__((weak)) void TRITONBACKEND_IfThere();
		void use() { TRITONSERVER_Old(); TRITONSERVER_New(); TRITONBACKEND_Newer(); TRITONBACKEND_IfThere(); elsewhere(); }
	}`))
	if err != nil {
		t.Fatal(err)
	}
	checkSays(t, links.CheckAgainst(host), "calls TRITONBACKEND_Newer, TRITONSERVER_New, which")
}
