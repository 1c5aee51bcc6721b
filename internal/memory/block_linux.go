package memory

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// absentBytes counts the pages that are not in memory. It is 0 once any is unmapped.
func (b block) absentBytes() (absent int64) {
	page := uintptr(os.Getpagesize())
	start := b.address &^ (page - 1)
	present := make([]byte, b.size/page)
	if _, _, errno := unix.Syscall(unix.SYS_MINCORE, start, uintptr(len(present))*page, uintptr(unsafe.Pointer(&present[0]))); errno != 0 {
		return 0
	}
	for _, flags := range present {
		absent += int64(^flags & 1)
	}
	return absent * int64(page)
}
