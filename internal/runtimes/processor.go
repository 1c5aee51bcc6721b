package runtimes

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"

	"neso/internal/lazy"
)

// hostProcessor is the key of builds made for this processor, or empty if it is unknown.
var hostProcessor = sync.OnceValue(func() string {
	cpuinfo, _ := os.ReadFile("/proc/cpuinfo")
	return processorKey(string(cpuinfo))
})

// x86Instructions picks the flags that a compiler can make use of. The others come and
// go with kernels and microcode, and would cost a build each time.
var x86Instructions = lazy.Regexp(`^(pni|ss+e|avx|amx|apx|fma|f16c|xop|bmi|tbm|abm|adx|popcnt|movbe|cx16|lahf|3dnow|gfni|sha|v?aes|v?pclmul)`)

// processorKey differs between processors that may not run each other's native builds.
// It needs the model, as Linux leaves out some instruction sets that compilers detect,
// and the flags, as a hypervisor can mask them.
func processorKey(cpuinfo string) string {
	traits, known := map[string]bool{}, false
	for line := range strings.Lines(cpuinfo) {
		name, value, _ := strings.Cut(line, ":")
		switch name = strings.TrimSpace(name); name {
		case "vendor_id", "cpu family", "model", "CPU implementer", "CPU part":
			traits[name+"="+strings.TrimSpace(value)] = true
		case "flags", "Features":
			for word := range strings.FieldsSeq(value) {
				if _, seen := traits[word]; !seen {
					traits[word] = name == "Features" || x86Instructions().MatchString(word)
					known = known || traits[word]
				}
			}
		}
	}
	if !known {
		return ""
	}
	maps.DeleteFunc(traits, func(_ string, counts bool) bool { return !counts })
	sum := sha256.Sum256([]byte(strings.Join(slices.Sorted(maps.Keys(traits)), "\n")))
	return fmt.Sprintf("%x", sum[:6])
}
