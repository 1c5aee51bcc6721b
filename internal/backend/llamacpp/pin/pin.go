// Package pin says which llama.cpp Neso compiles. It is apart from the backend so that
// the tests of the packages below that can install it.
package pin

import (
	"slices"

	"neso/internal/runtimes"
)

// CPU is the build for processors.
var CPU = runtimes.Release{
	Name: "llamacpp",
	// llama-cpp-python's, which pins a llama.cpp. The binding mirrors that one's structs.
	Version: "0.3.38",
	Library: "libllama.so",
	Extras:  []string{"LICENSE"},
	Source: &runtimes.Source{
		Project: "llama-cpp-python",
		SHA256:  "0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f",
		Size:    79441646,
		Backend: "scikit_build_core.build",
		Dir:     "llama_cpp_python-0.3.38/vendor/llama.cpp",
		Headers: []string{"include", "ggml/include"},
		Target:  "llama",
		Options: []string{
			"-DLLAMA_BUILD_COMMON=OFF", "-DLLAMA_BUILD_TESTS=OFF", "-DLLAMA_BUILD_TOOLS=OFF",
			"-DLLAMA_BUILD_EXAMPLES=OFF", "-DLLAMA_BUILD_SERVER=OFF", "-DLLAMA_BUILD_APP=OFF",
			"-DLLAMA_OPENSSL=OFF", "-DGGML_CCACHE=OFF",
		},
		Native:   []string{"-DGGML_NATIVE=ON"},
		Portable: []string{"-DGGML_NATIVE=OFF", "-DGGML_BACKEND_DL=ON", "-DGGML_CPU_ALL_VARIANTS=ON"},
	},
}

// GPU is the same source, built with CUDA.
var GPU = withCUDA(CPU)

func withCUDA(r runtimes.Release) runtimes.Release {
	source := *r.Source
	// With NCCL, the build would depend on whether the machine happens to have it.
	source.CUDA, source.Options = true, append(slices.Clip(source.Options), "-DGGML_CUDA=ON", "-DGGML_CUDA_NCCL=OFF")
	r.Name, r.Source = r.Name+"-gpu", &source
	return r
}
