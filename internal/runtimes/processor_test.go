package runtimes

import (
	"strings"
	"testing"
)

func TestProcessorKey(t *testing.T) {
	const (
		x86 = "processor\t: 0\nvendor_id\t: AuthenticAMD\nmodel\t\t: 49\ncpu MHz\t\t: 2800.1\nflags\t\t: fpu sse2 ssse3 avx2 ibpb\n\n"
		arm = "processor\t: 0\nFeatures\t: fp asimd asimddp\nCPU implementer\t: 0x41\nCPU part\t: 0xd0c\n\n"
	)
	for _, c := range []struct {
		name, cpuinfo, from, to string
		same                    bool
	}{
		{"another speed", x86, "2800.1", "1500.0", true},
		{"a kernel's new mitigation", x86, "ibpb", "ibpb ssbd md_clear", true},
		{"more cores", x86, x86, x86 + x86, true},
		{"AVX2 masked", x86, " avx2", "", false},
		{"SSSE3 masked", x86, " ssse3", "", false},
		{"AVX-512", x86, "avx2", "avx2 avx512f", false},
		{"another model", x86, "49", "17", false},
		{"SVE", arm, "asimddp", "asimddp sve", false},
		{"another core", arm, "0xd0c", "0xd40", false},
	} {
		before, after := processorKey(c.cpuinfo), processorKey(strings.Replace(c.cpuinfo, c.from, c.to, 1))
		if before == "" || after == "" || (before == after) != c.same {
			t.Errorf("%s: the key goes from %q to %q", c.name, before, after)
		}
	}
	if key := processorKey("processor\t: 0\nmodel\t: 1\n"); key != "" {
		t.Errorf("a processor with unknown instructions has the key %q", key)
	}
}
