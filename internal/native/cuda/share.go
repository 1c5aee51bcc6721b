package cuda

import (
	"cmp"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// Shared is device memory that several processes map. The driver counts the mappings
// and descriptors, so it stays valid here whichever other process dies. The handles of
// cuIpcGetMemHandle do not promise that.
type Shared struct {
	Device *Device
	Memory []byte // on the device
}

func (d *Device) location() location { return location{locationDevice, int32(d.Ordinal)} }

// Share allocates size bytes or more, and returns the descriptor that Import takes in
// another process. The caller closes both.
func (d *Device) Share(size int) (shared *Shared, file *os.File, err error) {
	prop := allocationProp{kind: allocationPinned, handleTypes: handleDescriptor, location: d.location()}
	err = d.do(fmt.Sprintf("allocating %d bytes to share", size), func() result {
		var unit, handle uint64
		if code := driver.granularity(&unit, &prop, granularityMinimum); code != 0 {
			return code
		}
		rounded := (uint64(size) + unit - 1) / unit * unit
		if code := driver.create(&handle, rounded, &prop, 0); code != 0 {
			return code
		}
		defer driver.release(handle)
		var descriptor int32
		code := driver.exportDescriptor(&descriptor, handle, handleDescriptor, 0)
		if code != 0 {
			return code
		}
		unix.CloseOnExec(int(descriptor))
		if shared, code = d.mapHandle(handle, rounded); code != 0 {
			_ = unix.Close(int(descriptor))
			return code
		}
		file = os.NewFile(uintptr(descriptor), "device memory")
		return 0
	})
	return shared, file, err
}

// Import maps all of what another process's Share made on d. The file stays the caller's.
func (d *Device) Import(file *os.File, size int) (shared *Shared, err error) {
	err = d.do("mapping another process's memory", func() result {
		var handle uint64
		code := driver.importDescriptor(&handle, file.Fd(), handleDescriptor)
		if code == 0 {
			defer driver.release(handle)
			shared, code = d.mapHandle(handle, uint64(size))
		}
		return code
	})
	return shared, err
}

func (d *Device) mapHandle(handle, size uint64) (*Shared, result) {
	var address Pointer
	if code := driver.addressReserve(&address, size, 0, 0, 0); code != 0 {
		return nil, code
	}
	code := driver.mapMemory(address, size, 0, handle, 0)
	if code == 0 {
		if code = driver.setAccess(address, size, &accessDesc{d.location(), accessReadWrite}, 1); code == 0 {
			return &Shared{d, address.Bytes(int(size))}, 0
		}
		driver.unmapMemory(address, size)
	}
	driver.addressFree(address, size)
	return nil, code
}

// Close unmaps the memory from this process.
func (s *Shared) Close() error {
	address, size := PointerTo(s.Memory), uint64(len(s.Memory))
	s.Memory = nil
	return s.Device.do("unmapping shared memory", func() result {
		return cmp.Or(driver.unmapMemory(address, size), driver.addressFree(address, size))
	})
}
