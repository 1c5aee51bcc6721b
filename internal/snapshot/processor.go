package snapshot

import (
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/cpu"
)

// processor lists the instruction sets by which runtimes choose kernels, and so the
// layout of packed weights. It leaves out the rest, which vary between machines that
// compute alike, and with microcode.
var processor = sync.OnceValue(func() string {
	var features reflect.Value
	var families []string
	if runtime.GOARCH == "arm64" {
		features, families = reflect.ValueOf(cpu.ARM64), []string{"ASIMD", "FPHP", "SVE", "I8MM"}
	} else {
		features, families = reflect.ValueOf(cpu.X86), []string{"SSE", "SSSE", "AVX", "FMA", "AMX"}
	}
	var have []string
	for i := range features.NumField() {
		name, ok := strings.CutPrefix(features.Type().Field(i).Name, "Has")
		if ok && features.Field(i).Bool() && slices.ContainsFunc(families, func(f string) bool { return strings.HasPrefix(name, f) }) {
			have = append(have, name)
		}
	}
	slices.Sort(have)
	return runtime.GOARCH + " " + strings.Join(have, " ")
})
