package llama

import (
	"context"
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"neso/internal/backend/llamacpp/gguf"
	"neso/internal/backend/llamacpp/gguf/gguftest"
	"neso/internal/backend/llamacpp/pin"
	"neso/internal/runtimes"
)

func open(t *testing.T) (l *Library, path string) {
	t.Helper()
	if testing.Short() {
		t.Skip("needs llama.cpp")
	}
	path, err := pin.CPU.Find(t.Context(), runtimes.Finder{})
	if err == nil {
		l, err = Open(path)
	}
	if err != nil {
		t.Fatal(err)
	}
	return l, path
}

func load(t *testing.T, l *Library, paths []string, options ModelOptions) *Model {
	t.Helper()
	m, err := l.LoadModel(t.Context(), paths, options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(m.Close)
	return m
}

// TestBindingMatchesHeaders has the C compiler check each field, enumerator and symbol
// in api.go against the library's own headers.
func TestBindingMatchesHeaders(t *testing.T) {
	_, path := open(t)
	var claims []string
	for name, ours := range map[string]reflect.Type{
		"llama_model_params": reflect.TypeFor[modelParams](), "llama_context_params": reflect.TypeFor[contextParams](),
		"llama_model_quantize_params": reflect.TypeFor[quantizeParams](), "ggml_backend_feature": reflect.TypeFor[feature](),
	} {
		claims = append(claims, fmt.Sprintf("sizeof(struct %s) == %d", name, ours.Size()))
		for f := range ours.Fields() {
			claims = append(claims, fmt.Sprintf("offsetof(struct %s, %s) == %d && sizeof(((struct %[1]s*)0)->%[2]s) == %[4]d", name, f.Name, f.Offset, f.Type.Size()))
		}
	}
	for f := range reflect.TypeFor[api]().Fields() {
		claims = append(claims, fmt.Sprintf("sizeof(&%s)", f.Tag.Get("c")))
	}
	file, err := parser.ParseFile(token.NewFileSet(), "api.go", nil, 0)
	if err != nil {
		t.Fatal(err)
	}
	before := len(claims)
	for node := range ast.Preorder(file) {
		if spec, ok := node.(*ast.ValueSpec); ok && spec.Names[0].IsExported() {
			claims = append(claims, spec.Names[0].Name+" == "+spec.Values[0].(*ast.BasicLit).Value)
		}
	}
	if len(claims)-before < 30 {
		t.Fatalf("found only %d constants in api.go", len(claims)-before)
	}

	source := "#include <string.h>\n#include <llama.h>\n"
	for _, claim := range claims {
		source += fmt.Sprintf("_Static_assert(%s, %q);\n", claim, claim)
	}
	compiler := exec.CommandContext(t.Context(), "cc", "-fsyntax-only", "-Werror=deprecated-declarations", "-I", filepath.Join(filepath.Dir(path), "include"), "-x", "c", "-")
	compiler.Stdin = strings.NewReader(source)
	if output, err := compiler.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
}

func TestAnotherLibraryIsRefused(t *testing.T) {
	if _, err := Open("libm.so.6"); err == nil || !strings.Contains(err.Error(), "not llama.cpp") {
		t.Errorf("got %v", err)
	}
	l, _ := open(t)
	shifted := l.api
	shifted.contextDefaults = func() roomy[contextParams] {
		p := l.contextDefaults()
		p.value.type_k, p.value.type_v = 0, p.value.type_k
		return p
	}
	if err := shifted.checkLayouts(); err == nil || !strings.Contains(err.Error(), "llama_context_params") {
		t.Errorf("got %v", err)
	}
}

func TestFeaturesAreThisProcessors(t *testing.T) {
	l, _ := open(t)
	info, err := os.ReadFile("/proc/cpuinfo")
	if err != nil {
		t.Fatal(err)
	}
	hasAVX2 := strings.Contains(string(info), " avx2 ")
	if got := l.Features(); len(got) == 0 || slices.Contains(got, "AVX2") != hasAVX2 || slices.Contains(got, "OPENMP") {
		t.Errorf("got %v", got)
	}
	if plain := new(Library); slices.Contains(l.Missing(), "AVX2") || slices.Contains(plain.Missing(), "AVX2") != hasAVX2 {
		t.Errorf("the build lacks %v, and a plain one %v", l.Missing(), plain.Missing())
	}
}

func TestEnvironmentYieldsToTheOperators(t *testing.T) {
	t.Setenv("OMP_WAIT_POLICY", "active")
	t.Setenv("GLIBC_TUNABLES", "glibc.malloc.check=1")
	t.Setenv("GGML_NO_BACKTRACE", "1")
	if got := Environment(); len(got) != 0 {
		t.Errorf("got %v", got)
	}
}

func TestRepackingIsForetoldForEachKind(t *testing.T) {
	l, _ := open(t)
	source := gguftest.Write(t, t.TempDir(), gguftest.Options{Width: 256, Layers: 1})
	whole := load(t, l, source, ModelOptions{})
	for _, kind := range QuantizeKinds() {
		paths := []string{filepath.Join(t.TempDir(), "q.gguf")}
		if err := l.Quantize(source[0], paths[0], strings.ToLower(kind), 1); err != nil {
			t.Fatal(err)
		}
		plain, repacked := load(t, l, paths, ModelOptions{}), load(t, l, paths, ModelOptions{Repack: true})
		if plain.Size > whole.Size*2/3 || plain.Copied != 0 || plain.GainsByRepacking() != (repacked.Copied > 0) {
			t.Errorf("%s: %d of %d bytes, %d and %d copied, of types %v", kind, plain.Size, whole.Size, plain.Copied, repacked.Copied, plain.tensorTypes)
		}
	}
	if err := l.Quantize(filepath.Join(t.TempDir(), "absent"), filepath.Join(t.TempDir(), "out"), "Q8_0", 1); err == nil || !strings.Contains(err.Error(), "No such file") {
		t.Errorf("got %v", err)
	}
}

func TestALoadCanBeCancelledAndAStepInterrupted(t *testing.T) {
	l, _ := open(t)
	paths := gguftest.Write(t, t.TempDir(), gguftest.Options{})
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := l.LoadModel(ctx, paths, ModelOptions{}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	interrupt := new(Interrupt)
	c, err := load(t, l, paths, ModelOptions{}).NewContext(ContextOptions{Tokens: 256, Sequences: 1, Batch: 16, Threads: 2, Interrupt: interrupt})
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	for _, want := range []error{ErrInterrupted, nil} {
		interrupt.Set(want != nil)
		if err := c.Decode([]Span{{Tokens: []int32{1, 2, 3}, Output: true}}); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
	if err := c.Decode([]Span{{Start: 3, Tokens: []int32{gguftest.VocabSize}}}); err == nil || c.Bytes == 0 {
		t.Errorf("a token out of range gave %v, in a context of %d bytes", err, c.Bytes)
	}
}

func TestTextIsComposedIfTheFileSaysSo(t *testing.T) {
	l, _ := open(t)
	for composes, want := range map[bool]string{false: "e\u0301", true: "\u00e9"} {
		paths := gguftest.Write(t, t.TempDir(), gguftest.Options{Metadata: gguf.Metadata{"tokenizer.ggml.normalizer.nfc": composes}})
		v := load(t, l, paths, ModelOptions{}).Vocabulary
		if tokens, err := v.Tokenize("e\u0301", true); err != nil || v.Detokenize(tokens, true) != want {
			t.Errorf("got %v, %v", tokens, err)
		}
	}
}

func TestTextThatNoTokenSpellsIsRefused(t *testing.T) {
	l, _ := open(t)
	pieces := []string{"▁"}
	for len(pieces) < gguftest.VocabSize {
		pieces = append(pieces, string(rune(0x400+len(pieces))))
	}
	paths := gguftest.Write(t, t.TempDir(), gguftest.Options{Metadata: gguf.Metadata{"tokenizer.ggml.model": "llama", "tokenizer.ggml.tokens": pieces}})
	v := load(t, l, paths, ModelOptions{}).Vocabulary
	if tokens, err := v.Tokenize("Ё Ђ", false); err != nil || !slices.Equal(tokens, []int32{0, 1, 0, 2}) {
		t.Errorf("got %v, %v", tokens, err)
	}
	if _, err := v.Tokenize("Ё€", false); err == nil || !strings.Contains(err.Error(), "cannot spell '€'") {
		t.Errorf("got %v", err)
	}
}

func TestBuffersOnCardsAreCountedApart(t *testing.T) {
	var log transcript
	for name, size := range map[string]int{"CPU_Mapped": 1, "CPU_REPACK": 2, "CUDA_Host": 4, "CUDA0": 8, "Meta(CUDA0,CUDA1)": 16} {
		log.notes = append(log.notes, fmt.Sprintf("load_tensors: %12s model buffer size = %5d.00 MiB", name, size))
	}
	if onHost, onCards := log.allocated(); onHost != 6<<20 || onCards != 24<<20 {
		t.Errorf("got %d on the host and %d on cards", onHost, onCards)
	}
}
