package repository

import (
	"errors"
	"io/fs"
	"syscall"

	"golang.org/x/sys/unix"
)

// identity catches a file that was replaced or rewritten with its size and
// modification time kept, as cp -p and rsync do.
func identity(info fs.FileInfo) any {
	stat, _ := info.Sys().(*syscall.Stat_t)
	return [...]any{stat.Ino, stat.Ctim}
}

// hasWriter asks for a read lease, which the kernel refuses while anyone has the
// file open for writing. Only a file's owner and root may ask.
func hasWriter(path string) bool {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	var filesystem unix.Statfs_t
	// These refuse a lease whenever their server has not delegated the file.
	if unix.Fstatfs(fd, &filesystem) != nil || filesystem.Type == unix.NFS_SUPER_MAGIC ||
		filesystem.Type == unix.CIFS_SUPER_MAGIC || filesystem.Type == unix.SMB2_SUPER_MAGIC {
		return false
	}
	if _, err := unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_RDLCK); err != nil {
		return errors.Is(err, unix.EAGAIN)
	}
	// A child that is being forked holds the descriptor too, so closing is not enough.
	_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_UNLCK)
	return false
}
