package llama

import (
	"slices"
	"unsafe"

	"golang.org/x/sys/cpu"

	"neso/internal/native/libc"
)

// buildOptions are what ggml lists among its features beside instruction sets.
var buildOptions = []string{"LLAMAFILE", "OPENMP", "REPACK", "ACCELERATE", "CPU_HBM", "KLEIDIAI", "SVE_CNT", "RVV_VLEN"}

func (l *Library) readFeatures(backend handle) (names []string) {
	list := function(l.procAddress.call(backend, uintptr(unsafe.Pointer(libc.CString("ggml_backend_get_features")))))
	if list == 0 {
		return nil
	}
	for f := (*feature)(unsafe.Pointer(list.call(backend))); f.name != 0; f = (*feature)(unsafe.Add(unsafe.Pointer(f), unsafe.Sizeof(*f))) {
		names = append(names, libc.GoString(f.name))
	}
	return names
}

// Features lists the instruction sets that the library was built for, such as AVX2.
func (l *Library) Features() []string {
	return slices.DeleteFunc(slices.Clone(l.features), func(name string) bool { return slices.Contains(buildOptions, name) })
}

// Missing lists the instruction sets that this CPU has and the library does not use.
// It considers only those that speed up a model markedly.
func (l *Library) Missing() (names []string) {
	for _, set := range []struct {
		name    string
		present bool
	}{
		{"AVX", cpu.X86.HasAVX},
		{"AVX2", cpu.X86.HasAVX2},
		{"FMA", cpu.X86.HasFMA},
		{"AVX_VNNI", cpu.X86.HasAVXVNNI && !cpu.X86.HasAVX512VNNI},
		{"AVX512", cpu.X86.HasAVX512F && cpu.X86.HasAVX512BW},
		{"AVX512_VNNI", cpu.X86.HasAVX512VNNI},
		{"AMX_INT8", cpu.X86.HasAMXInt8},
		{"DOTPROD", cpu.ARM64.HasASIMDDP},
		{"MATMUL_INT8", cpu.ARM64.HasI8MM},
	} {
		if set.present && !slices.Contains(l.features, set.name) {
			names = append(names, set.name)
		}
	}
	return names
}

// repackedTypes are the tensor types that have a faster layout under each instruction set.
var repackedTypes = map[string][]string{
	"AVX2":     {"q4_0", "q4_K", "iq4_nl", "mxfp4"},
	"AVX512":   {"q2_K"},
	"AMX_INT8": {"q4_0", "q4_1", "q8_0", "q4_K", "q5_K", "q6_K", "iq4_xs"},
	"DOTPROD":  {"q1_0", "q4_0", "q8_0", "q4_K", "q5_K", "q6_K", "iq4_nl", "mxfp4"},
}

// GainsByRepacking reports whether the model has weights that ModelOptions.Repack would copy.
func (m *Model) GainsByRepacking() bool {
	return slices.Contains(m.lib.features, "REPACK") && slices.ContainsFunc(m.lib.features, func(set string) bool {
		return slices.ContainsFunc(repackedTypes[set], func(name string) bool { return slices.Contains(m.tensorTypes, name) })
	})
}
