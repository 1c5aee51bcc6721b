package cuda

import (
	"cmp"
	"fmt"
	"runtime"
	"sync"

	"golang.org/x/sys/unix"
)

// A Device is a card, or a MIG slice of one, that this process can see. Its methods
// are safe for concurrent use. The first that touches memory makes the card's primary
// context, which runtimes in this process share, and which lasts until it ends.
type Device struct {
	// Ordinal is CUDA's number for it, after CUDA_VISIBLE_DEVICES.
	Ordinal int
	Name    string
	UUID    UUID
	// BusID is the whole card's, for a MIG slice too.
	BusID        string
	Major, Minor int // the compute capability
	TotalMemory  int64

	handle  int32
	mu      sync.Mutex
	context uintptr
}

// A UUID names a device alike in every process.
type UUID [16]byte

// String is what nvidia-smi prints after "GPU-" or "MIG-".
func (u UUID) String() string {
	return fmt.Sprintf("%x-%x-%x-%x-%x", u[:4], u[4:6], u[6:8], u[8:10], u[10:])
}

// Devices lists at least one device, by ordinal, or says why there is none.
func Devices() ([]*Device, error) { return devices() }

var devices = sync.OnceValues(func() ([]*Device, error) {
	if _, err := load(); err != nil {
		return nil, err
	}
	var count int32
	if err := driver.deviceCount(&count).err("counting the GPUs"); err != nil || count == 0 {
		return nil, cmp.Or(err, ErrNoDevice)
	}
	all := make([]*Device, count)
	for i := range all {
		all[i] = &Device{Ordinal: i}
		if err := all[i].describe(); err != nil {
			return nil, err
		}
	}
	return all, nil
})

func (d *Device) describe() error {
	var name, busID [256]byte
	var major, minor int32
	var memory uint64
	code := driver.deviceGet(&d.handle, int32(d.Ordinal))
	code = cmp.Or(code,
		driver.deviceName(&name[0], int32(len(name)), d.handle),
		driver.deviceBusID(&busID[0], int32(len(busID)), d.handle),
		driver.deviceUUID((*[16]byte)(&d.UUID), d.handle),
		driver.deviceAttribute(&major, attributeMajor, d.handle),
		driver.deviceAttribute(&minor, attributeMinor, d.handle),
		driver.deviceMemory(&memory, d.handle))
	d.Name, d.BusID = unix.ByteSliceToString(name[:]), unix.ByteSliceToString(busID[:])
	d.Major, d.Minor, d.TotalMemory = int(major), int(minor), int64(memory)
	return d.err(code, "describing it")
}

func (d *Device) err(code result, doing string) error {
	if code == 0 {
		return nil
	}
	return code.err(fmt.Sprintf("GPU %d: %s", d.Ordinal, doing))
}

// do calls f on one thread, with d's context current, and leaves the thread as it was.
func (d *Device) do(doing string, f func() result) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var code result
	d.mu.Lock()
	if d.context == 0 {
		code = driver.contextRetain(&d.context, d.handle)
	}
	context := d.context
	d.mu.Unlock()
	if code == 0 {
		code = driver.contextPush(context)
	}
	if code != 0 {
		return d.err(code, "making a context")
	}
	defer driver.contextPop(&context)
	return d.err(f(), doing)
}

// FreeMemory is the bytes that no process has taken.
func (d *Device) FreeMemory() (int64, error) {
	var free, total uint64
	err := d.do("asking for its free memory", func() result { return driver.memoryInfo(&free, &total) })
	return int64(free), err
}
