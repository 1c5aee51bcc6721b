package snapshot

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// An identity changes whenever its file does. A program can put back the size and
// mtime, but not the ctime.
type identity struct {
	device, inode      uint64
	size, mtime, ctime int64
}

func identify(info fs.FileInfo) identity {
	stat, _ := info.Sys().(*syscall.Stat_t)
	return identity{stat.Dev, stat.Ino, stat.Size, stat.Mtim.Nano(), stat.Ctim.Nano()}
}

// checkPrivate passes what only this user and root can change.
func checkPrivate(name string, info fs.FileInfo) error {
	stat, _ := info.Sys().(*syscall.Stat_t)
	switch {
	case stat.Uid != 0 && int(stat.Uid) != os.Geteuid():
		return fmt.Errorf("%s belongs to user %d", name, stat.Uid)
	case info.Mode()&0o022 != 0:
		return fmt.Errorf("others can write to %s", name)
	default:
		return nil
	}
}

func checkWritable(dir string) error {
	if err := unix.Access(dir, unix.W_OK); err != nil {
		return &fs.PathError{Op: "write to", Path: dir, Err: err}
	}
	return nil
}

func isUnwritable(err error) bool {
	errno, _ := errors.AsType[syscall.Errno](err)
	return errno == unix.ENOSPC || errno == unix.EDQUOT || errno == unix.EFBIG || errno == unix.EROFS
}

// diskSpace returns zeros if it cannot tell.
func diskSpace(dir string) (free, total int64) {
	var disk unix.Statfs_t
	if unix.Statfs(dir, &disk) != nil {
		return 0, 0
	}
	return int64(disk.Bavail) * disk.Bsize, int64(disk.Blocks) * disk.Bsize
}

// allocate makes a file of some size, which meets quotas and limits as writing would.
func allocate(path string, size int64) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := unix.Fallocate(int(f.Fd()), 0, 0, size); err != nil {
		return fmt.Errorf("no room for %s: %w", FormatSize(size), err)
	}
	return nil
}
