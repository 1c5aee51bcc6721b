package generator

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// A mapping is the inodes of the files that llama.cpp maps, at addresses that it does not tell.
type mapping []uint64

func newMapping(paths []string) (m mapping, err error) {
	for _, path := range paths {
		var status unix.Stat_t
		if err := unix.Stat(path, &status); err != nil {
			return nil, &os.PathError{Op: "stat", Path: path, Err: err}
		}
		m = append(m, status.Ino)
	}
	return m, nil
}

// release takes the files' pages out of the resident set, and leaves them in the page cache.
// Nothing in the process may unmap the files meanwhile, which holds with one model to a worker.
func (m mapping) release() {
	table, _ := os.ReadFile("/proc/self/maps") // without it the pages stay until the kernel wants them
	for line := range strings.Lines(string(table)) {
		if !strings.Contains(line, " r--s ") {
			continue
		}
		var start, end uintptr
		var offset, device string
		var inode uint64
		if _, err := fmt.Sscanf(line, "%x-%x r--s %s %s %d", &start, &end, &offset, &device, &inode); err == nil && slices.Contains(m, inode) {
			_, _, _ = unix.Syscall(unix.SYS_MADVISE, start, end-start, unix.MADV_DONTNEED)
		}
	}
}
