// Package libc manages the memory that native runtimes use, outside Go's heap.
package libc

import (
	"fmt"
	"sync"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"
)

var mallocTrim = sync.OnceValue(func() uintptr {
	address, _ := purego.Dlsym(purego.RTLD_DEFAULT, "malloc_trim") // only glibc has it, or needs it
	return address
})

// TrimHeap returns freed memory to the system. glibc otherwise keeps most of what
// a runtime frees after loading or unloading a model.
func TrimHeap() {
	if address := mallocTrim(); address != 0 {
		purego.SyscallN(address, 0)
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
