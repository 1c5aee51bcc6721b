package runtimes

// A Framework is a backend that runs in a Python worker, and the environment that it needs.
type Framework struct {
	// Name is the backend's, and the runtime's.
	Name string
	// Module is in python/neso/frameworks.
	Module string
	// Package is what a Python must be able to import to run it.
	Package string
	// Preload is imported once, by a process that workers are then forked from. Leave it
	// empty for a framework that does not survive a fork.
	Preload []string
	// Variables are given to its workers as NAME=VALUE, unless the user has set them.
	Variables []string
	// Overhead is about what a worker holds before it has read a model.
	Overhead int64

	// Version is Package's in the builds.
	Version string
	// CPU is the runtime NAME, and GPU is NAME-gpu, which KIND_GPU installs.
	// A framework that has only one build leaves out the other.
	CPU, GPU Build
}

// A Build is a set of packages for pip, which pins/NAME.in lists under its runtime's name.
type Build struct {
	// Size is about what it takes on disk.
	Size int64
}

// Exists is false of a build that was left out.
func (b Build) Exists() bool { return b.Size > 0 }

// tools are environments for Neso's own commands, which are runtimes but not backends.
// Each needs only Name, Package, Version and a build. Finder.Library returns its Python.
var tools = []Framework{
	{Name: ONNXTools, Package: "onnx", Version: "1.24.0", CPU: Build{Size: 240e6}},
	{Name: TF2ONNX, Package: "tf2onnx", Version: "1.17.0", CPU: Build{Size: 1700e6}},
	{Name: Torch2ONNX, Package: "onnxscript", Version: "0.7.2", CPU: Build{Size: 5700e6}},
}

// The environments of the converters.
const (
	ONNXTools  = "onnxtools"
	TF2ONNX    = "tf2onnx"
	Torch2ONNX = "torch2onnx"
)

// Frameworks are the built-in backends that run in a Python worker.
var Frameworks = []Framework{{
	Name: "tensorflow", Module: "tensorflow", Package: "tensorflow", Preload: []string{"tensorflow"},
	// The second keeps it from importing Keras, which writes to the home folder.
	Variables: []string{"TF_CPP_MIN_LOG_LEVEL=2", "TF_USE_LEGACY_KERAS=1"},
	Overhead:  400 << 20,
	Version:   "2.22.0",
	CPU:       Build{Size: 1500e6},
	GPU:       Build{Size: 6000e6},
}, {
	Name: "pytorch", Module: "pytorch", Package: "torch", Preload: []string{"torch"},
	Overhead: 200 << 20,
	Version:  "2.16.0",
	CPU:      Build{Size: 5500e6},
}, {
	Name: "tensorrt", Module: "tensorrt", Package: "tensorrt",
	Overhead: 500 << 20,
	Version:  "11.4.0.106",
	GPU:      Build{Size: 5000e6},
}, {
	Name: "vllm", Module: "vllm", Package: "vllm",
	// A forked engine would hold the worker's socket open. Without an address, vLLM's
	// processes meet on the machine's outward one.
	Variables: []string{"VLLM_NO_USAGE_STATS=1", "VLLM_WORKER_MULTIPROC_METHOD=spawn", "VLLM_HOST_IP=127.0.0.1", "VLLM_LOGGING_LEVEL=WARNING"},
	Overhead:  3000 << 20,
	Version:   "0.35.0",
	GPU:       Build{Size: 9500e6},
}, {
	Name: "tensorrtllm", Module: "tensorrt_llm", Package: "tensorrt_llm",
	Variables: []string{"TRTLLM_NO_USAGE_STATS=1"},
	Overhead:  3000 << 20,
	Version:   "1.2.1",
	GPU:       Build{Size: 15000e6},
}}
