package ort

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"os/exec"
	"strings"
	"testing"

	"neso/internal/tensor"
)

// TestBindingMatchesHeader has the C compiler check each table position and
// enumerator in api.go against the library's own header.
func TestBindingMatchesHeader(t *testing.T) {
	include := os.Getenv("ONNXRUNTIME_INCLUDE")
	if include == "" && testing.Short() {
		t.Skip("needs the header that `make test` fetches")
	} else if include == "" {
		t.Fatal("ONNXRUNTIME_INCLUDE must name the folder of onnxruntime_c_api.h; `make test` fetches it")
	}

	claims := []string{
		fmt.Sprintf("ORT_API_VERSION == %d", apiVersion),
		"offsetof(OrtApiBase, GetApi) == 0",
		"offsetof(OrtApiBase, GetVersionString) == sizeof(void*)",
		"sizeof(ONNXTensorElementDataType) == 4 && sizeof(enum ONNXType) == 4 && sizeof(OrtMemoryInfoDeviceType) == 4",
	}
	for ours, theirs := range map[tensor.DataType]string{
		tensor.Bool: "BOOL", tensor.Bytes: "STRING",
		tensor.Uint8: "UINT8", tensor.Uint16: "UINT16", tensor.Uint32: "UINT32", tensor.Uint64: "UINT64",
		tensor.Int8: "INT8", tensor.Int16: "INT16", tensor.Int32: "INT32", tensor.Int64: "INT64",
		tensor.FP16: "FLOAT16", tensor.BF16: "BFLOAT16", tensor.FP32: "FLOAT", tensor.FP64: "DOUBLE",
	} {
		claims = append(claims, fmt.Sprintf("ONNX_TENSOR_ELEMENT_DATA_TYPE_%s == %d", theirs, elementTypes[ours]))
	}
	declared := declaredConstants(t)
	if len(declared) < 100 {
		t.Fatalf("found only %d constants in api.go", len(declared))
	}

	source := "#include <stddef.h>\n#include <onnxruntime_c_api.h>\n"
	for _, claim := range append(claims, declared...) {
		source += fmt.Sprintf("_Static_assert(%s, %q);\n", claim, claim)
	}
	compiler := exec.CommandContext(t.Context(), "cc", "-fsyntax-only", "-I", include, "-x", "c", "-")
	compiler.Stdin = strings.NewReader(source)
	if output, err := compiler.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
}

func declaredConstants(t *testing.T) (claims []string) {
	file, err := parser.ParseFile(token.NewFileSet(), "api.go", nil, 0)
	if err != nil {
		t.Fatal(err)
	}
	for node := range ast.Preorder(file) {
		spec, ok := node.(*ast.ValueSpec)
		if !ok || len(spec.Values) != 1 {
			continue
		}
		value, ok := spec.Values[0].(*ast.BasicLit)
		switch name := spec.Names[0].Name; {
		case !ok:
		case spec.Type != nil:
			claims = append(claims, fmt.Sprintf("offsetof(OrtApi, %s) == %s * sizeof(void*)", strings.ToUpper(name[:1])+name[1:], value.Value))
		case ast.IsExported(name):
			claims = append(claims, name+" == "+value.Value)
		}
	}
	return claims
}

func TestAnotherLibraryIsRefused(t *testing.T) {
	if _, err := open("libm.so.6", 1, nil); err == nil || !strings.Contains(err.Error(), "not ONNX Runtime") {
		t.Errorf("got %v", err)
	}
}
