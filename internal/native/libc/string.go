package libc

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// CString returns a copy of s that ends in NUL, on Go's heap.
func CString(s string) *byte { return &append([]byte(s), 0)[0] }

// GoString copies the C string at an address, or returns "" for 0.
func GoString(address uintptr) string { return unix.BytePtrToString((*byte)(unsafe.Pointer(address))) }
