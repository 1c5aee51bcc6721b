// Package libc manages the memory that native runtimes use, outside Go's heap.
package libc

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"
)

// callGlibc calls a function that only glibc has, or needs.
//
//go:uintptrescapes
func callGlibc(name string, args ...uintptr) {
	if address, err := purego.Dlsym(purego.RTLD_DEFAULT, name); err == nil {
		purego.SyscallN(address, args...)
	}
}

// TuneHeap fixes glibc's thresholds. Left alone they grow with the largest block
// freed, until each thread's heap keeps up to 64 MiB that no trim returns. A low
// one for mmap gives an evicted model's weights back at once, which keeps the
// process within a memory budget while models come and go.
var TuneHeap = sync.OnceFunc(func() {
	for parameter, bytes := range map[int]uintptr{trimThreshold: 2 << 20, mmapThreshold: 256 << 10} {
		callGlibc("mallopt", uintptr(parameter), bytes)
	}
})

// The parameters of mallopt.
const (
	trimThreshold = -1
	mmapThreshold = -3
)

// TrimHeap returns freed memory to the system. glibc otherwise keeps most of what
// a runtime frees after loading or unloading a model. It locks each heap in turn.
func TrimHeap() { callGlibc("malloc_trim", 0) }

const trimDelay = 500 * time.Millisecond

var trimPending atomic.Bool

// TrimHeapSoon has the heap trimmed in the background, once for all the calls of
// half a second.
func TrimHeapSoon() {
	if trimPending.CompareAndSwap(false, true) {
		time.AfterFunc(trimDelay, func() {
			trimPending.Store(false)
			TrimHeap()
		})
	}
}

// Map returns zeroed memory of a positive size, which Unmap returns to the system at once.
func Map(size int) ([]byte, error) {
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return nil, fmt.Errorf("cannot allocate %d bytes: %w", size, err)
	}
	return memory, nil
}

// Unmap frees memory from Map.
func Unmap(memory []byte) {
	_ = unix.Munmap(memory) // fails only for memory that Map did not return
}
