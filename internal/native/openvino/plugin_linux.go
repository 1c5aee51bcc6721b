package openvino

import (
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"

	"neso/internal/native/libc"
)

// loadPlugin makes the core's CPU plugin now, where its effect on the thread can be undone.
// The plugin gives the thread a signal stack of its own, and unmaps that when the core is
// freed, perhaps from another thread. Go's next signal to the first would end the process.
func (c *Core) loadPlugin() error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var goStack [3]uintptr // a stack_t
	if _, _, errno := unix.RawSyscall(unix.SYS_SIGALTSTACK, 0, uintptr(unsafe.Pointer(&goStack)), 0); errno != 0 {
		return errno
	}
	var name uintptr
	err := c.lib.call(getDeviceProperty, c.handle, uintptr(unsafe.Pointer(libc.CString(device))),
		uintptr(unsafe.Pointer(libc.CString("FULL_DEVICE_NAME"))), uintptr(unsafe.Pointer(&name)))
	c.lib.invoke(freeText, name)
	if _, _, errno := unix.RawSyscall(unix.SYS_SIGALTSTACK, uintptr(unsafe.Pointer(&goStack)), 0, 0); errno != 0 {
		return errno
	}
	return err
}
