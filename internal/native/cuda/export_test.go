package cuda

import (
	"fmt"
	"reflect"
	"testing"
	"unsafe"
)

// Pinned returns pinned memory that lasts for the test.
func Pinned(tb testing.TB, d *Device, size int) (memory []byte) {
	if err := d.do("pinning", func() (code result) { memory, code = allocPinned(size); return code }); err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = d.do("unpinning", func() result { freePinned(memory); return 0 }) })
	return memory
}

// Claims are what api.go takes for granted of cuda.h.
func Claims() (claims []string) {
	var prop allocationProp
	var access accessDesc
	for name, value := range map[string]uintptr{
		"CUDA_ERROR_OUT_OF_MEMORY":                            errorOutOfMemory,
		"CUDA_ERROR_STUB_LIBRARY":                             errorStubLibrary,
		"CUDA_ERROR_NO_DEVICE":                                errorNoDevice,
		"CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR":        attributeMajor,
		"CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR":        attributeMinor,
		"CU_EVENT_DISABLE_TIMING":                             eventDisableTiming,
		"CU_MEMHOSTALLOC_PORTABLE":                            hostAllocPortable,
		"CU_MEM_ALLOCATION_TYPE_PINNED":                       allocationPinned,
		"CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR":            handleDescriptor,
		"CU_MEM_LOCATION_TYPE_DEVICE":                         locationDevice,
		"CU_MEM_ACCESS_FLAGS_PROT_READWRITE":                  accessReadWrite,
		"CU_MEM_ALLOC_GRANULARITY_MINIMUM":                    granularityMinimum,
		"CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS":                  ipcLazyPeerAccess,
		"sizeof(CUipcMemHandle)":                              unsafe.Sizeof(ipcHandle{}),
		"sizeof(CUresult)":                                    unsafe.Sizeof(result(0)),
		"sizeof(CUuuid)":                                      unsafe.Sizeof(UUID{}),
		"sizeof(CUmemAllocationProp)":                         unsafe.Sizeof(prop),
		"offsetof(CUmemAllocationProp, requestedHandleTypes)": unsafe.Offsetof(prop.handleTypes),
		"offsetof(CUmemAllocationProp, location)":             unsafe.Offsetof(prop.location),
		"offsetof(CUmemLocation, id)":                         unsafe.Offsetof(prop.location.id),
		"sizeof(CUmemAccessDesc)":                             unsafe.Sizeof(access),
		"offsetof(CUmemAccessDesc, flags)":                    unsafe.Offsetof(access.flags),
	} {
		claims = append(claims, fmt.Sprintf("%s == %d", name, value))
	}
	for name, function := range symbols {
		var widths uintptr
		for parameter := range reflect.TypeOf(function).Elem().Ins() {
			widths = widths*10 + parameter.Size()
		}
		claims = append(claims, fmt.Sprintf("widths(&%s) == %d", name, widths))
	}
	return claims
}
