package llama

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"unsafe"

	"neso/internal/native/libc"
)

// quantizeKinds leaves out those that need an importance matrix.
var quantizeKinds = map[string]int32{
	"Q2_K":   LLAMA_FTYPE_MOSTLY_Q2_K,
	"Q3_K_S": LLAMA_FTYPE_MOSTLY_Q3_K_S, "Q3_K_M": LLAMA_FTYPE_MOSTLY_Q3_K_M, "Q3_K_L": LLAMA_FTYPE_MOSTLY_Q3_K_L,
	"Q4_0": LLAMA_FTYPE_MOSTLY_Q4_0, "Q4_1": LLAMA_FTYPE_MOSTLY_Q4_1,
	"Q4_K_S": LLAMA_FTYPE_MOSTLY_Q4_K_S, "Q4_K_M": LLAMA_FTYPE_MOSTLY_Q4_K_M,
	"IQ4_NL": LLAMA_FTYPE_MOSTLY_IQ4_NL, "IQ4_XS": LLAMA_FTYPE_MOSTLY_IQ4_XS,
	"Q5_0": LLAMA_FTYPE_MOSTLY_Q5_0, "Q5_1": LLAMA_FTYPE_MOSTLY_Q5_1,
	"Q5_K_S": LLAMA_FTYPE_MOSTLY_Q5_K_S, "Q5_K_M": LLAMA_FTYPE_MOSTLY_Q5_K_M,
	"Q6_K": LLAMA_FTYPE_MOSTLY_Q6_K, "Q8_0": LLAMA_FTYPE_MOSTLY_Q8_0,
}

// QuantizeKinds lists the kinds that Quantize takes, such as Q4_K_M. Case does not matter.
func QuantizeKinds() []string { return slices.Sorted(maps.Keys(quantizeKinds)) }

// Quantize writes the GGUF at source to target, with weights of one of QuantizeKinds.
// With threads 0 it uses every core.
func (l *Library) Quantize(source, target, kind string, threads int) error {
	fileType, ok := quantizeKinds[strings.ToUpper(kind)]
	if !ok {
		return fmt.Errorf("cannot quantize to %q; choose one of %s", kind, strings.Join(QuantizeKinds(), ", "))
	}
	params := l.quantizeDefaults().value
	params.ftype, params.nthread, params.max_buf_size = fileType, int32(threads), 256<<20

	var log transcript
	var status int32
	log.record(func() {
		status = int32(l.quantize.call(uintptr(unsafe.Pointer(libc.CString(source))), uintptr(unsafe.Pointer(libc.CString(target))), uintptr(unsafe.Pointer(&params))))
	})
	if status != 0 {
		return log.failure("failed to quantize")
	}
	return nil
}
