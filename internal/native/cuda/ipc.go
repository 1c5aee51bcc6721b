package cuda

// IPCHandleSize is the size of what cuIpcGetMemHandle and cudaIpcGetMemHandle give.
const IPCHandleSize = 64

// An ipcHandle is passed by value.
type ipcHandle struct{ bytes [IPCHandleSize]byte }

// OpenIPC maps the whole allocation that another process has a handle for, until CloseIPC.
// CUDA leaves undefined what happens if that process frees it first.
func (d *Device) OpenIPC(handle [IPCHandleSize]byte) (memory []byte, err error) {
	err = d.do("opening an IPC handle", func() result {
		var address, base Pointer
		var size uint64
		if code := driver.ipcOpen(&address, ipcHandle{handle}, ipcLazyPeerAccess); code != 0 {
			return code
		}
		if code := driver.addressRange(&base, &size, address); code != 0 {
			driver.ipcClose(address)
			return code
		}
		memory = address.Bytes(int(size) - int(address-base))
		return 0
	})
	return memory, err
}

// CloseIPC takes what OpenIPC returned. The driver counts the opens of one handle.
func (d *Device) CloseIPC(memory []byte) error {
	return d.do("closing an IPC handle", func() result { return driver.ipcClose(PointerTo(memory)) })
}
