package libc

import (
	"errors"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"
)

// A Veto decides on an allocation. To allow it, it calls allocate, which returns the address.
type Veto func(size int64, allocate func() uintptr) error

// alignedNew is C++'s operator new(size_t, align_val_t).
const alignedNew = "_ZnwmSt11align_val_t"

// VetoAlignedNew makes the aligned operator new of an open library throw bad_alloc if
// veto refuses. No exception may cross a Go frame, so the veto goes below the operator,
// in place of the C function that it calls. Plain malloc and new are not affected.
func VetoAlignedNew(library uintptr, veto Veto) error {
	operator, err := purego.Dlsym(library, alignedNew)
	if err != nil {
		return err
	}
	decide := func(size uintptr, allocate func() uintptr) { _ = veto(int64(min(size, 1<<60)), allocate) }
	// Which it calls depends on the C library that the C++ library was built against.
	if err = replaceImport(operator, "aligned_alloc", func(original uintptr) any {
		return func(alignment, size uintptr) (address uintptr) {
			decide(size, func() uintptr {
				address, _, _ = purego.SyscallN(original, alignment, size)
				return address
			})
			return address
		}
	}); !errors.Is(err, errNotImported) {
		return err
	}
	return replaceImport(operator, "posix_memalign", func(original uintptr) any {
		return func(result, alignment, size uintptr) uintptr {
			status := uintptr(unix.ENOMEM)
			decide(size, func() uintptr {
				if status, _, _ = purego.SyscallN(original, result, alignment, size); int32(status) != 0 {
					return 0
				}
				return *(*uintptr)(unsafe.Pointer(result))
			})
			return status
		}
	})
}
