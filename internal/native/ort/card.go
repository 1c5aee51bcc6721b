package ort

import (
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"strconv"
	"sync"
	"unsafe"

	"github.com/ebitengine/purego"

	"neso/internal/native/libc"
)

// nvidiaLibraries are those that the providers link or open by name, each after what it needs.
var nvidiaLibraries = []string{
	"libcudart.so.12", "libcublasLt.so.12", "libcublas.so.12", "libcurand.so.10", "libnvJitLink.so.12", "libcufft.so.11",
	"libnvrtc-builtins.so.12.8", "libnvrtc.so.12", "libcudnn.so.9",
}

// OpenForGPUs is Open for a build with the CUDA and TensorRT providers.
func OpenForGPUs(library string, threads int, log *slog.Logger) (*Env, error) {
	process.Lock()
	defer process.Unlock()
	if process.forGPUs == nil {
		// The providers have no search path, and the loader finds by name what is already
		// loaded. What is not beside the library is left to the system's search.
		for _, name := range nvidiaLibraries {
			if _, err := purego.Dlopen(filepath.Join(filepath.Dir(library), name), purego.RTLD_NOW|purego.RTLD_LOCAL); err != nil {
				log.Debug("one of NVIDIA's libraries is not beside ONNX Runtime", "error", err)
			}
		}
		env, err := open(library, threads, log)
		if err != nil {
			return nil, fmt.Errorf("cannot use %s: %w", library, err)
		}
		process.forGPUs = env
	}
	return process.forGPUs, nil
}

// TensorRTVersion is that of the library which the provider will find, as 100900 for 10.9.0.
// It touches no card.
var TensorRTVersion = sync.OnceValues(func() (int, error) {
	library, err := purego.Dlopen("libnvinfer.so.10", purego.RTLD_LAZY|purego.RTLD_LOCAL)
	if err != nil {
		return 0, err
	}
	getVersion, err := purego.Dlsym(library, "getInferLibVersion")
	if err != nil {
		return 0, err
	}
	version, _, _ := purego.SyscallN(getVersion)
	return int(int32(version)), nil
})

// CardOptions put a session on a card.
type CardOptions struct {
	Ordinal int
	// CUDA and TensorRT are the providers' own options. With a nil TensorRT that provider is
	// left out, and otherwise CUDA runs what it cannot.
	CUDA, TensorRT map[string]string
	// Weights stand in for the graph's initializers of the same names.
	Weights []Weight
}

// A Weight is an initializer that is already on the card, and stays until the session is closed.
type Weight struct {
	Name        string
	ElementType int32 // as ONNX numbers them
	Shape       []int64
	Data        []byte
}

// A card is the library's objects that a session on one has to be outlived by.
type card struct {
	api     *api
	ordinal int
	memory  handle
	weights []handle
}

func (e *Env) useCard(options handle, opts *CardOptions) (*card, error) {
	a := e.api
	// The first provider added gets the first pick of the nodes.
	if opts.TensorRT != nil {
		if err := tensorRTProvider.add(a, options, opts.Ordinal, opts.TensorRT); err != nil {
			return nil, err
		}
	}
	if err := cudaProvider.add(a, options, opts.Ordinal, opts.CUDA); err != nil {
		return nil, err
	}
	c := &card{api: a, ordinal: opts.Ordinal}
	err := a.call(createMemoryInfo, uintptr(unsafe.Pointer(libc.CString("Cuda"))), OrtDeviceAllocator,
		uintptr(opts.Ordinal), OrtMemTypeDefault, uintptr(unsafe.Pointer(&c.memory)))
	if err != nil {
		return nil, err
	}
	if err := c.lend(options, opts.Weights); err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

func (c *card) lend(options handle, weights []Weight) error {
	for _, w := range weights {
		var value handle
		err := c.api.call(createTensorWithDataAsOrtValue, c.memory, uintptr(unsafe.Pointer(unsafe.SliceData(w.Data))), uintptr(len(w.Data)),
			uintptr(unsafe.Pointer(unsafe.SliceData(w.Shape))), uintptr(len(w.Shape)), uintptr(w.ElementType), uintptr(unsafe.Pointer(&value)))
		if err == nil {
			c.weights = append(c.weights, value)
			err = c.api.call(addInitializer, options, uintptr(unsafe.Pointer(libc.CString(w.Name))), value)
		}
		if err != nil {
			return fmt.Errorf("initializer %q: %w", w.Name, err)
		}
	}
	return nil
}

func (c *card) close() {
	if c == nil {
		return
	}
	for _, value := range c.weights {
		c.api.invoke(releaseValue, value)
	}
	c.api.invoke(releaseMemoryInfo, c.memory)
}

// ErrProvider is wrapped by the failure to set a provider up, before any model is read.
var ErrProvider = errors.New("provider")

// A provider is the four functions that add one to a session's options.
type provider struct {
	name                            string
	create, update, append, release function
}

var (
	cudaProvider = provider{
		"CUDA", createCUDAProviderOptions, updateCUDAProviderOptions, sessionOptionsAppendExecutionProvider_CUDA_V2, releaseCUDAProviderOptions,
	}
	tensorRTProvider = provider{
		"TensorRT", createTensorRTProviderOptions, updateTensorRTProviderOptions, sessionOptionsAppendExecutionProvider_TensorRT_V2, releaseTensorRTProviderOptions,
	}
)

func (p provider) add(a *api, options handle, ordinal int, settings map[string]string) error {
	keys, values := []*byte{libc.CString("device_id")}, []*byte{libc.CString(strconv.Itoa(ordinal))}
	for key, value := range settings {
		keys, values = append(keys, libc.CString(key)), append(values, libc.CString(value))
	}
	var own handle
	err := a.call(p.create, uintptr(unsafe.Pointer(&own)))
	if err == nil {
		defer a.invoke(p.release, own)
		// In one call, since each puts the options that it does not name back to their defaults.
		err = a.call(p.update, own, uintptr(unsafe.Pointer(&keys[0])), uintptr(unsafe.Pointer(&values[0])), uintptr(len(keys)))
	}
	if err == nil {
		err = a.call(p.append, options, own)
	}
	if err != nil {
		return fmt.Errorf("its %s %w: %w", p.name, ErrProvider, err)
	}
	return nil
}
