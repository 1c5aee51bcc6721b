package ort

import (
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"unsafe"

	"github.com/ebitengine/purego"

	"neso/internal/memory"
	"neso/internal/native/libc"
)

// An Env is the open library, with the thread pool that sessions share.
type Env struct {
	// Version is the library's, such as "1.24.2", and Build names its commit and flags.
	Version, Build string

	api       *api
	handle    handle
	allocator handle
	cpuMemory handle
}

// The library keeps one environment a process, and so do we. It is never closed.
var process struct {
	sync.Mutex
	env *Env
	// forGPUs is that of a second copy of the library. Only a builder of snapshots has both.
	forGPUs *Env
}

// Open returns the process's environment. The first call that succeeds decides
// the library, the size of the shared pool, counting the calling thread, and
// where the library's own messages go.
func Open(library string, threads int, log *slog.Logger) (*Env, error) {
	process.Lock()
	defer process.Unlock()
	if process.env == nil {
		env, err := open(library, threads, log)
		if err != nil {
			return nil, fmt.Errorf("cannot use %s: %w", library, err)
		}
		process.env = env
	}
	return process.env, nil
}

// limitMemory changes the C++ library, which both copies share.
var limitMemory sync.Once

func open(path string, threads int, log *slog.Logger) (*Env, error) {
	library, err := purego.Dlopen(path, purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		return nil, err
	}
	a, version, err := openAPI(library)
	if err != nil {
		return nil, err
	}
	// Every tensor and arena comes from that operator. The library's own limit is for
	// an arena that all sessions share, which would hide what each model holds.
	limitMemory.Do(func() {
		if err := libc.VetoAlignedNew(library, memory.Process.Allocate); err != nil {
			log.Warn("cannot limit ONNX Runtime's memory, so a request can exhaust the server's; isolate the models that take inputs of any size", "error", err)
		}
	})
	var pool handle
	if err := a.call(createThreadingOptions, uintptr(unsafe.Pointer(&pool))); err != nil {
		return nil, err
	}
	defer a.invoke(releaseThreadingOptions, pool)

	// Failures come back as errors too, and the warnings run to one an initializer.
	logger := purego.NewCallback(func(_, _, _, session, _, message uintptr) {
		log.Debug("ONNX Runtime: "+libc.GoString(message), "session", libc.GoString(session))
	})
	env := &Env{Version: version, Build: libc.GoString(a.invoke(getBuildInfoString)), api: a}
	err = errors.Join(
		a.call(setGlobalIntraOpNumThreads, pool, uintptr(threads)),
		a.call(setGlobalInterOpNumThreads, pool, 1),
		// Idle threads that spin would take the processors that requests are parsed on.
		a.call(setGlobalSpinControl, pool, 0),
		a.call(createEnvWithCustomLoggerAndGlobalThreadPools, logger, 0, ORT_LOGGING_LEVEL_WARNING,
			uintptr(unsafe.Pointer(libc.CString("neso"))), pool, uintptr(unsafe.Pointer(&env.handle))),
	)
	if err != nil {
		return nil, err
	}
	return env, errors.Join(
		a.call(disableTelemetryEvents, env.handle),
		a.call(getAllocatorWithDefaultOptions, uintptr(unsafe.Pointer(&env.allocator))),
		a.call(createCpuMemoryInfo, OrtDeviceAllocator, OrtMemTypeDefault, uintptr(unsafe.Pointer(&env.cpuMemory))),
	)
}
