package openvino

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"unsafe"

	"neso/internal/tensor"
)

// prototypes are the types that the calls assume. S is ov_status_e, and the prefix ov_
// and suffix _t are left off the library's types, which are capitalized.
var prototypes = map[function]string{
	getVersion: "S(Version*)", freeVersion: "void(Version*)", getLastError: "const char*(void)", freeText: "void(const char*)",

	createCore:        "S(Core**)",
	freeCore:          "void(Core*)",
	setProperties:     "S(const Core*, const char*, size_t, const Property*)",
	getDeviceProperty: "S(const Core*, const char*, const char*, char**)",
	addExtension:      "S(const Core*, const char*)",
	readModel:         "S(const Core*, const char*, const char*, Model**)",
	compileModel:      "S(const Core*, const Model*, const char*, size_t, const Property*, Compiled_model**)",
	importModel:       "S(const Core*, const char*, size_t, const char*, Compiled_model**)",

	freeModel:    "void(Model*)",
	countInputs:  "S(const Model*, size_t*)",
	countOutputs: "S(const Model*, size_t*)",
	getInput:     "S(const Model*, size_t, Output_const_port**)",
	getOutput:    "S(const Model*, size_t, Output_const_port**)",
	reshapeModel: "S(const Model*, const size_t*, const Partial_shape*, size_t)",

	freePort:         "void(Output_const_port*)",
	getPortName:      "S(const Output_const_port*, char**)",
	getPortType:      "S(const Output_const_port*, ov_element_type_e*)",
	getPortShape:     "S(const Output_const_port*, Partial_shape*)",
	freePartialShape: "void(Partial_shape*)",

	createProcessor:      "S(const Model*, Preprocess_prepostprocessor**)",
	freeProcessor:        "void(Preprocess_prepostprocessor*)",
	buildProcessor:       "S(const Preprocess_prepostprocessor*, Model**)",
	getInputInfo:         "S(const Preprocess_prepostprocessor*, size_t, Preprocess_input_info**)",
	freeInputInfo:        "void(Preprocess_input_info*)",
	getInputTensorInfo:   "S(const Preprocess_input_info*, Preprocess_input_tensor_info**)",
	freeInputTensorInfo:  "void(Preprocess_input_tensor_info*)",
	setInputType:         "S(Preprocess_input_tensor_info*, ov_element_type_e)",
	getOutputInfo:        "S(const Preprocess_prepostprocessor*, size_t, Preprocess_output_info**)",
	freeOutputInfo:       "void(Preprocess_output_info*)",
	getOutputTensorInfo:  "S(const Preprocess_output_info*, Preprocess_output_tensor_info**)",
	freeOutputTensorInfo: "void(Preprocess_output_tensor_info*)",
	setOutputType:        "S(Preprocess_output_tensor_info*, ov_element_type_e)",

	freeCompiled:  "void(Compiled_model*)",
	getProperty:   "S(const Compiled_model*, const char*, char**)",
	exportModel:   "S(const Compiled_model*, const char*)",
	createRequest: "S(const Compiled_model*, Infer_request**)",

	freeRequest:     "void(Infer_request*)",
	setInputTensor:  "S(Infer_request*, size_t, const Tensor*)",
	getOutputTensor: "S(const Infer_request*, size_t, Tensor**)",
	startRequest:    "S(Infer_request*)",
	awaitRequest:    "S(Infer_request*)",
	cancelRequest:   "S(Infer_request*)",

	createTensor:       "S(ov_element_type_e, Shape, Tensor**)",
	borrowTensor:       "S(ov_element_type_e, Shape, void*, Tensor**)",
	createStringTensor: "S(const char**, size_t, Shape, Tensor**)",
	freeTensor:         "void(Tensor*)",
	getTensorShape:     "S(const Tensor*, Shape*)",
	getTensorSize:      "S(const Tensor*, size_t*)",
	getTensorData:      "S(const Tensor*, void**)",
	freeShape:          "S(Shape*)",
}

// TestBindingMatchesHeaders has the C compiler check each prototype, struct and
// enumerator against the headers in OpenVINO's wheel.
func TestBindingMatchesHeaders(t *testing.T) {
	claims := []string{
		fmt.Sprintf("OK == 0 && INVALID_C_PARAM == %d", invalidParameter),
		"sizeof(ov_status_e) == 4 && sizeof(ov_element_type_e) == 4",
		layout("ov_version_t", unsafe.Sizeof(version{}), "buildNumber", unsafe.Offsetof(version{}.buildNumber)),
		layout("ov_property_t", unsafe.Sizeof(property{}), "value", unsafe.Offsetof(property{}.value)),
		layout("ov_shape_t", unsafe.Sizeof(shape{}), "dims", unsafe.Offsetof(shape{}.dims)),
		layout("ov_dimension_t", unsafe.Sizeof(dimension{}), "max", unsafe.Offsetof(dimension{}.max)),
		layout("ov_partial_shape_t", unsafe.Sizeof(partialShape{}), "dims", unsafe.Offsetof(partialShape{}.dims)),
	}
	for ours, theirs := range map[tensor.DataType]string{
		tensor.Bool: "BOOLEAN", tensor.Bytes: "STRING",
		tensor.Uint8: "U8", tensor.Uint16: "U16", tensor.Uint32: "U32", tensor.Uint64: "U64",
		tensor.Int8: "I8", tensor.Int16: "I16", tensor.Int32: "I32", tensor.Int64: "I64",
		tensor.FP16: "F16", tensor.BF16: "BF16", tensor.FP32: "F32", tensor.FP64: "F64",
	} {
		claims = append(claims, fmt.Sprintf("%s == %d", theirs, elementTypes[ours]))
	}
	if len(functions) != len(prototypes) {
		t.Errorf("%d functions are looked up, and %d have prototypes", len(functions), len(prototypes))
	}
	typeName := regexp.MustCompile(`[A-Z][a-z_]+`)
	for _, f := range functions {
		prototype := typeName.ReplaceAllStringFunc(prototypes[f], func(name string) string { return "ov_" + strings.ToLower(name) + "_t" })
		claims = append(claims, fmt.Sprintf("__builtin_types_compatible_p(__typeof__(%s), %s)", f, prototype))
	}

	source := "#include <stddef.h>\n#include <openvino/c/openvino.h>\ntypedef ov_status_e S;\n"
	for _, claim := range claims {
		source += fmt.Sprintf("_Static_assert(%s, %q);\n", claim, claim)
	}
	compile(t, source, "-fsyntax-only", "-I", headers(t))
}

func layout(name string, size uintptr, field string, offset uintptr) string {
	return fmt.Sprintf("sizeof(%s) == %d && offsetof(%[1]s, %[3]s) == %[4]d", name, size, field, offset)
}

func headers(t *testing.T) string {
	python := os.Getenv("NESO_TEST_PYTHON")
	if python == "" && testing.Short() {
		t.Skip("needs the Python environment that `make test` installs")
	}
	// Importing the package would start its telemetry.
	const locate = "import importlib.util; print(importlib.util.find_spec('openvino').origin, end='')"
	origin, err := exec.CommandContext(t.Context(), python, "-c", locate).Output()
	if err != nil {
		t.Fatalf("NESO_TEST_PYTHON must name a Python that has openvino, as `make test` does: %v", err)
	}
	return filepath.Join(filepath.Dir(string(origin)), "include")
}

func compile(t *testing.T, source string, flags ...string) {
	t.Helper()
	compiler := exec.CommandContext(t.Context(), "cc", append(flags, "-x", "c", "-")...)
	compiler.Stdin = strings.NewReader(source)
	if output, err := compiler.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
}

func TestOtherLibrariesAreRefused(t *testing.T) {
	standIn := func(build string) string {
		path := filepath.Join(t.TempDir(), "libopenvino_c.so")
		compile(t, fmt.Sprintf("int %s(const char **v) { *v = %q; return 0; } void %s(void *v) {}", getVersion, build, freeVersion), "-shared", "-fPIC", "-o", path)
		return path
	}
	for path, want := range map[string]string{
		"libm.so.6":                    "not OpenVINO's C library",
		standIn("2025.4.0-1-abc"):      "is OpenVINO 2025.4.0, and Neso knows only " + knownVersion,
		standIn(knownVersion + "0.0"):  "Neso knows only",
		standIn(knownVersion + ".9-1"): "lacks the function",
	} {
		if _, err := Open(path); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", path, err, want)
		}
	}
}
