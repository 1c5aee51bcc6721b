package hub

import (
	"errors"

	"golang.org/x/sys/unix"
)

// freeSpace is not known on file systems that report no size, as some network ones do.
func freeSpace(dir string) (bytes int64, known bool) {
	var disk unix.Statfs_t
	if unix.Statfs(dir, &disk) != nil || disk.Blocks == 0 {
		return 0, false
	}
	return int64(disk.Bavail) * disk.Bsize, true
}

func isDiskFull(err error) bool {
	errno, _ := errors.AsType[unix.Errno](err)
	return errno == unix.ENOSPC || errno == unix.EDQUOT || errno == unix.EFBIG
}
