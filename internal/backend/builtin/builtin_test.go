package builtin

import (
	"crypto/sha256"
	"slices"
	"strings"
	"testing"
)

func TestNamesAreDistinct(t *testing.T) {
	for _, d := range Backends {
		if Find(d.Name) != d {
			t.Errorf("two backends are named %q", d.Name)
		}
		if r := d.GPURuntime; r != nil && Runtimes().ForGPUs(d.Runtime.Name) != r.Name {
			t.Errorf("'neso runtime install --gpu %s' would not install %s", d.Runtime.Name, r.Name)
		}
	}
	if names := slices.Sorted(slices.Values(Runtimes().Names())); len(slices.Compact(slices.Clone(names))) != len(names) {
		t.Errorf("two runtimes share a name: %v", names)
	}
}

func TestRuntimesArePinnedForBothTargets(t *testing.T) {
	check := func(what, digest string, size int64) {
		if len(digest) != 2*sha256.Size || size == 0 {
			t.Errorf("%s has no complete pin", what)
		}
	}
	for _, r := range Runtimes() {
		forGPUs := strings.HasSuffix(r.Name, "-gpu")
		if r.Source != nil {
			check(r.Name, r.Source.SHA256, r.Source.Size)
			if r.Source.CUDA != forGPUs || slices.Contains(r.Source.Options, "-DGGML_CUDA=ON") != (r.Name == "llamacpp-gpu") {
				t.Errorf("%s is built with the wrong options: %+v", r, r.Source)
			}
			continue
		}
		for _, platform := range []string{"linux/amd64", "linux/arm64"} {
			if forGPUs && platform != "linux/amd64" {
				continue // its makers publish no other
			}
			wheel := r.Wheels[platform]
			check(r.Name+" for "+platform, wheel.SHA256, wheel.Size)
			if wheel.LibrarySize == 0 && r.Companions == nil {
				t.Errorf("%s has no library size for %s", r, platform)
			}
		}
		for _, c := range r.Companions {
			check(c.Project, c.SHA256, c.Size)
		}
	}
}
