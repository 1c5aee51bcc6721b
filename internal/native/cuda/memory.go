package cuda

import (
	"cmp"
	"fmt"
	"runtime"
	"unsafe"
)

// A Pointer is an address on a device. The host cannot read it.
type Pointer uintptr

// Bytes gives device memory the form that a tensor's Data has.
func (p Pointer) Bytes(size int) []byte {
	return unsafe.Slice(*(**byte)(unsafe.Pointer(&p)), size)
}

// PointerTo undoes Bytes.
func PointerTo(data []byte) Pointer { return Pointer(unsafe.Pointer(unsafe.SliceData(data))) }

// Alloc returns memory that is the caller's until Free. It is slow, and Free waits for
// all work on the device, so tensors come from gpu.Alloc's pool instead.
func (d *Device) Alloc(size int) (address Pointer, err error) {
	err = d.do(fmt.Sprintf("allocating %d bytes", size), func() result { return driver.alloc(&address, uint64(max(size, 1))) })
	return address, err
}

// Free takes what Alloc returned.
func (d *Device) Free(address Pointer) error {
	return d.do("freeing memory", func() result { return driver.free(address) })
}

// A Copy moves the bytes of From to the start of To.
type Copy struct {
	To, From             []byte
	ToDevice, FromDevice bool // at least one
}

// Copy makes the copies in order, and returns when they are complete. One end of each
// is on d, and the other on the host or on any device.
func (d *Device) Copy(copies ...Copy) error {
	defer runtime.KeepAlive(copies)
	return d.do("copying", func() (code result) {
		for i := 0; i < len(copies) && code == 0; i++ {
			code = copies[i].start()
		}
		// Even after an error, since the caller may then free what earlier ones use.
		return cmp.Or(code, driver.streamWait(streamPerThread))
	})
}

func (c *Copy) start() result {
	switch size := uint64(len(c.From)); {
	case len(c.To) < len(c.From):
		panic("cuda: a copy is larger than its destination")
	case size == 0:
		return 0
	case !c.FromDevice:
		return driver.toDevice(PointerTo(c.To), unsafe.Pointer(unsafe.SliceData(c.From)), size, streamPerThread)
	case !c.ToDevice:
		return driver.toHost(unsafe.Pointer(unsafe.SliceData(c.To)), PointerTo(c.From), size, streamPerThread)
	default:
		return driver.betweenDevices(PointerTo(c.To), PointerTo(c.From), size, streamPerThread)
	}
}

// allocPinned returns host memory that a card can read directly. It needs a current context.
func allocPinned(size int) ([]byte, result) {
	var memory unsafe.Pointer
	if code := driver.hostAlloc(&memory, uint64(size), hostAllocPortable); code != 0 {
		return nil, code
	}
	return unsafe.Slice((*byte)(memory), size), 0
}

func freePinned(memory []byte) { driver.hostFree(unsafe.Pointer(unsafe.SliceData(memory))) }
