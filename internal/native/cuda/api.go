// Package cuda binds the part of NVIDIA's driver API that finds cards, allocates
// their memory, copies, and shares memory between processes.
package cuda

import (
	"errors"
	"fmt"
	"sync"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"
)

const (
	library = "libcuda.so.1"
	// minVersion is CUDA 11.4, the first with every call below.
	minVersion = 11040
)

const (
	errorOutOfMemory = 2
	errorStubLibrary = 34
	errorNoDevice    = 100

	attributeMajor = 75
	attributeMinor = 76

	streamPerThread    = 2
	eventDisableTiming = 2
	hostAllocPortable  = 1
	ipcLazyPeerAccess  = 1

	allocationPinned   = 1
	handleDescriptor   = 1
	locationDevice     = 1
	accessReadWrite    = 3
	granularityMinimum = 0
)

type result int32

type location struct{ kind, id int32 }

type allocationProp struct {
	kind, handleTypes int32
	location          location
	_                 [2]uint64
}

type accessDesc struct {
	location location
	flags    int32
}

// driver is filled in once, by load.
var driver struct {
	init             func(flags uint32) result
	version          func(*int32) result
	errorString      func(result, **byte) result
	deviceCount      func(*int32) result
	deviceGet        func(device *int32, ordinal int32) result
	deviceName       func(name *byte, size, device int32) result
	deviceUUID       func(uuid *[16]byte, device int32) result
	deviceBusID      func(id *byte, size, device int32) result
	deviceMemory     func(size *uint64, device int32) result
	deviceAttribute  func(value *int32, attribute, device int32) result
	contextRetain    func(context *uintptr, device int32) result
	contextPush      func(context uintptr) result
	contextPop       func(context *uintptr) result
	memoryInfo       func(free, total *uint64) result
	alloc            func(address *Pointer, size uint64) result
	free             func(address Pointer) result
	hostAlloc        func(memory *unsafe.Pointer, size uint64, flags uint32) result
	hostFree         func(memory unsafe.Pointer) result
	toDevice         func(to Pointer, from unsafe.Pointer, size uint64, stream uintptr) result
	toHost           func(to unsafe.Pointer, from Pointer, size uint64, stream uintptr) result
	betweenDevices   func(to, from Pointer, size uint64, stream uintptr) result
	streamWait       func(stream uintptr) result
	eventCreate      func(event *uintptr, flags uint32) result
	eventRecord      func(event, stream uintptr) result
	eventWait        func(event uintptr) result
	eventDestroy     func(event uintptr) result
	granularity      func(size *uint64, prop *allocationProp, option int32) result
	create           func(handle *uint64, size uint64, prop *allocationProp, flags uint64) result
	release          func(handle uint64) result
	exportDescriptor func(descriptor *int32, handle uint64, kind int32, flags uint64) result
	importDescriptor func(handle *uint64, descriptor uintptr, kind int32) result
	addressReserve   func(address *Pointer, size, alignment uint64, hint Pointer, flags uint64) result
	addressFree      func(address Pointer, size uint64) result
	mapMemory        func(address Pointer, size, offset, handle, flags uint64) result
	unmapMemory      func(address Pointer, size uint64) result
	setAccess        func(address Pointer, size uint64, access *accessDesc, count uint64) result
	ipcOpen          func(address *Pointer, handle ipcHandle, flags uint32) result
	ipcClose         func(address Pointer) result
	addressRange     func(base *Pointer, size *uint64, address Pointer) result
}

var symbols = map[string]any{
	"cuInit":                         &driver.init,
	"cuDriverGetVersion":             &driver.version,
	"cuGetErrorString":               &driver.errorString,
	"cuDeviceGetCount":               &driver.deviceCount,
	"cuDeviceGet":                    &driver.deviceGet,
	"cuDeviceGetName":                &driver.deviceName,
	"cuDeviceGetUuid_v2":             &driver.deviceUUID,
	"cuDeviceGetPCIBusId":            &driver.deviceBusID,
	"cuDeviceTotalMem_v2":            &driver.deviceMemory,
	"cuDeviceGetAttribute":           &driver.deviceAttribute,
	"cuDevicePrimaryCtxRetain":       &driver.contextRetain,
	"cuCtxPushCurrent_v2":            &driver.contextPush,
	"cuCtxPopCurrent_v2":             &driver.contextPop,
	"cuMemGetInfo_v2":                &driver.memoryInfo,
	"cuMemAlloc_v2":                  &driver.alloc,
	"cuMemFree_v2":                   &driver.free,
	"cuMemHostAlloc":                 &driver.hostAlloc,
	"cuMemFreeHost":                  &driver.hostFree,
	"cuMemcpyHtoDAsync_v2":           &driver.toDevice,
	"cuMemcpyDtoHAsync_v2":           &driver.toHost,
	"cuMemcpyDtoDAsync_v2":           &driver.betweenDevices,
	"cuStreamSynchronize":            &driver.streamWait,
	"cuEventCreate":                  &driver.eventCreate,
	"cuEventRecord":                  &driver.eventRecord,
	"cuEventSynchronize":             &driver.eventWait,
	"cuEventDestroy_v2":              &driver.eventDestroy,
	"cuMemGetAllocationGranularity":  &driver.granularity,
	"cuMemCreate":                    &driver.create,
	"cuMemRelease":                   &driver.release,
	"cuMemExportToShareableHandle":   &driver.exportDescriptor,
	"cuMemImportFromShareableHandle": &driver.importDescriptor,
	"cuMemAddressReserve":            &driver.addressReserve,
	"cuMemAddressFree":               &driver.addressFree,
	"cuMemMap":                       &driver.mapMemory,
	"cuMemUnmap":                     &driver.unmapMemory,
	"cuMemSetAccess":                 &driver.setAccess,
	"cuIpcOpenMemHandle_v2":          &driver.ipcOpen,
	"cuIpcCloseMemHandle":            &driver.ipcClose,
	"cuMemGetAddressRange_v2":        &driver.addressRange,
}

var (
	// ErrNoDriver is the usual state of a machine without a card.
	ErrNoDriver = errors.New("there is no NVIDIA driver (" + library + ")")
	// ErrNoDevice says that the driver works, and shows this process no card.
	ErrNoDevice = errors.New("the NVIDIA driver shows no card")
	// ErrOutOfMemory is wrapped by a call that failed for lack of memory.
	ErrOutOfMemory = errors.New("out of memory")
)

// load opens the driver, for the life of the process, and returns its version.
var load = sync.OnceValues(func() (int, error) {
	handle, err := purego.Dlopen(library, purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		return 0, ErrNoDriver
	}
	for name, function := range symbols {
		address, err := purego.Dlsym(handle, name)
		if err != nil {
			return 0, fmt.Errorf("the NVIDIA driver lacks %s; install one for CUDA 11.4 or later", name)
		}
		purego.RegisterFunc(function, address)
	}
	switch code := driver.init(0); code {
	case 0:
	case errorStubLibrary:
		return 0, ErrNoDriver
	case errorNoDevice:
		return 0, ErrNoDevice
	default:
		return 0, code.err("starting the NVIDIA driver")
	}
	var version int32
	if err := driver.version(&version).err("asking the driver's version"); err != nil {
		return 0, err
	}
	if version < minVersion {
		return 0, fmt.Errorf("the NVIDIA driver is for CUDA %d.%d; install one for 11.4 or later", version/1000, version%1000/10)
	}
	return int(version), nil
})

// DriverVersion is the newest CUDA that the driver runs, as 12040 for 12.4.
func DriverVersion() (int, error) { return load() }

func (r result) err(doing string) error {
	switch r {
	case 0:
		return nil
	case errorOutOfMemory:
		return fmt.Errorf("%s: %w", doing, ErrOutOfMemory)
	}
	var text *byte
	driver.errorString(r, &text)
	return fmt.Errorf("%s: %s (CUDA error %d)", doing, unix.BytePtrToString(text), r)
}
