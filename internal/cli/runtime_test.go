package cli

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"neso/internal/backend/llamacpp/pin"
	"neso/internal/runtimes"
)

func runtimeList(t *testing.T, library string) (stdout, stderr string) {
	t.Helper()
	var out, complaints strings.Builder
	cmd := exec.CommandContext(t.Context(), "neso", "runtime", "list", "--runtime-library", "llamacpp="+library)
	cmd.Stdout, cmd.Stderr = &out, &complaints
	if err := cmd.Run(); err != nil {
		t.Fatalf("%v: %s", err, &complaints)
	}
	return out.String(), complaints.String()
}

func TestRuntimeListShowsTheInstructionsOfACopiedBuild(t *testing.T) {
	if testing.Short() {
		t.Skip("needs llama.cpp")
	}
	library, err := pin.CPU.Find(t.Context(), runtimes.Finder{})
	if err != nil {
		t.Fatal(err)
	}
	moved := t.TempDir()
	if err := os.CopyFS(moved, os.DirFS(filepath.Dir(library))); err != nil {
		t.Fatal(err)
	}
	cpuinfo, err := os.ReadFile("/proc/cpuinfo")
	if err != nil {
		t.Fatal(err)
	}
	stdout, stderr := runtimeList(t, filepath.Join(moved, filepath.Base(library)))
	for flag, name := range map[string]string{"avx2": "AVX2", "avx512f": "AVX512", "asimd": "NEON"} {
		has := regexp.MustCompile(`\b` + flag + `\b`).Match(cpuinfo)
		if shown := regexp.MustCompile(`(?m)^llamacpp .*\.so .*\b` + name + `\b`).MatchString(stdout); shown != has {
			t.Errorf("the processor has %s: %v, but the list is\n%s", flag, has, stdout)
		}
	}
	if stderr != "" {
		t.Errorf("a native build draws %q", stderr)
	}
}

func TestRuntimeListOutlivesALibraryThatCrashes(t *testing.T) {
	if testing.Short() {
		t.Skip("needs a compiler")
	}
	library := filepath.Join(t.TempDir(), "libllama.so")
	cc := exec.CommandContext(t.Context(), "cc", "-shared", "-fPIC", "-x", "c", "-o", library, "-")
	cc.Stdin = strings.NewReader("__attribute__((constructor)) static void start(void) { __builtin_trap(); }")
	if output, err := cc.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	stdout, stderr := runtimeList(t, library)
	if !strings.Contains(stdout, library) || !strings.Contains(stderr, "does not load: it ended the process that loaded it, with 'SIG") {
		t.Errorf("printed\n%s%s", stdout, stderr)
	}
}

func TestSlowBuildsAreWarnedOfWithTheirFix(t *testing.T) {
	slow := probe{Features: []string{"SSE3"}, Missing: []string{"AVX", "AVX2"}}
	for fix, status := range map[string]runtimes.Status{
		"leave out --runtime-library":            {State: runtimes.Own},
		"'neso runtime install llamacpp' builds": {State: runtimes.Installed, Portable: true},
		"delete its folder":                      {State: runtimes.Installed},
	} {
		status.Name = pin.CPU.Name
		if got := slow.warning(status); !strings.Contains(got, "slow build, without this processor's AVX, AVX2; "+fix) {
			t.Errorf("%+v draws %q", status, got)
		}
	}
}
