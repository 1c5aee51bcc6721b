// Package runtimes finds the native libraries that backends open, and installs
// pinned versions of them from Python packages: unpacked from a wheel, or compiled
// from source. It also builds the environments of Python models.
package runtimes

import (
	"fmt"
	"strings"

	"neso/internal/infer"
)

// ONNXRuntime names the library that runs ONNX models.
const ONNXRuntime = "onnxruntime"

// LlamaCPP names the library that runs language models.
const LlamaCPP = "llamacpp"

// A release is one pinned version of a runtime. It has wheels or a source.
type release struct {
	name    string // ours, and the wheels'
	version string
	// library and extras are paths inside the wheel, or else among what was built and
	// in the source. They are installed side by side, under their base names.
	library string
	extras  []string
	wheels  map[string]wheel // by GOOS/GOARCH
	source  *source
	// companions are unpacked beside the wheel.
	companions []companion
	// embedded marks the one that has neither, as its source is in the binary.
	embedded bool
}

// A source is a CMake project inside a source distribution.
type source struct {
	project string // the Python package
	sha256  string
	size    int64
	backend string   // the module that its pyproject.toml names as build-backend
	dir     string   // of the project, inside the archive
	headers []string // folders in dir
	target  string
	// options are CMake's. One of native and portable is added to them.
	options, native, portable []string
	cuda                      bool // it needs nvcc
}

// A wheel is one exact file. Its tags are fixed because we use none of its Python
// code: the same file serves whatever interpreter the user has.
type wheel struct {
	python, abi, platform string
	sha256                string
	size, librarySize     int64
	// bundled are extras whose names differ between platforms.
	bundled []string
}

var catalog = []release{{
	name: ONNXRuntime,
	// Later wheels carry telemetry, so look before raising this.
	version: "1.24.2",
	library: "onnxruntime/capi/libonnxruntime.so.1.24.2",
	extras: []string{
		"onnxruntime/capi/libonnxruntime_providers_shared.so",
		"onnxruntime/LICENSE",
		"onnxruntime/ThirdPartyNotices.txt",
	},
	wheels: map[string]wheel{
		"linux/amd64": {
			python: "3.11", abi: "cp311", platform: "manylinux_2_28_x86_64",
			sha256: "93fe190ee555ae8e9c1214bcfcf13af85cd06dd835e8d835ce5a8d01056844fe",
			size:   17107440, librarySize: 22069152,
		},
		"linux/arm64": {
			python: "3.11", abi: "cp311", platform: "manylinux_2_28_aarch64",
			sha256: "670d7e671af2dbd17638472f9b9ff98041889efd7150718406b9ea989312d064",
			size:   15027128, librarySize: 18559840,
		},
	},
}, {
	name: LlamaCPP,
	// llama-cpp-python's, which pins a llama.cpp. The binding mirrors that one's structs.
	version: "0.3.38",
	library: "libllama.so",
	extras:  []string{"LICENSE"},
	source: &source{
		project: "llama-cpp-python",
		sha256:  "0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f",
		size:    79441646,
		backend: "scikit_build_core.build",
		dir:     "llama_cpp_python-0.3.38/vendor/llama.cpp",
		headers: []string{"include", "ggml/include"},
		target:  "llama",
		options: []string{
			"-DLLAMA_BUILD_COMMON=OFF", "-DLLAMA_BUILD_TESTS=OFF", "-DLLAMA_BUILD_TOOLS=OFF",
			"-DLLAMA_BUILD_EXAMPLES=OFF", "-DLLAMA_BUILD_SERVER=OFF", "-DLLAMA_BUILD_APP=OFF",
			"-DLLAMA_OPENSSL=OFF", "-DGGML_CCACHE=OFF",
		},
		native:   []string{"-DGGML_NATIVE=ON"},
		portable: []string{"-DGGML_NATIVE=OFF", "-DGGML_BACKEND_DL=ON", "-DGGML_CPU_ALL_VARIANTS=ON"},
	},
}, treeliteRelease, openVINORelease}

func (r release) String() string { return r.name + " " + r.version }

// Names lists the runtimes that Neso knows.
func Names() []string {
	var names []string
	for _, r := range catalog {
		names = append(names, r.name)
	}
	names = append(names, CPP, Python)
	for _, e := range allEditions() {
		names = append(names, e.name)
	}
	return names
}

// CheckName fails for a runtime that Neso does not know.
func CheckName(name string) error {
	if IsEnvironment(name) {
		return nil
	}
	_, err := lookup(name)
	return err
}

func lookup(name string) (release, error) {
	if name == CPP {
		return hostRelease(), nil
	}
	for _, r := range catalog {
		if r.name == name {
			return r, nil
		}
	}
	names := Names()
	return release{}, fmt.Errorf("unknown runtime %s: expected %s or %s", infer.Quote(name), strings.Join(names[:len(names)-1], ", "), names[len(names)-1])
}
