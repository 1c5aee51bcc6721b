package snapshot

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const (
	shared    = unix.LOCK_SH
	exclusive = unix.LOCK_EX

	lockRetry = 10 * time.Millisecond
)

var errLocked = errors.New("it is in use")

// A lock is held on a folder itself, so it works in a read-only store, leaves no
// file behind, and ends with its process.
type lock struct{ dir *os.File }

func tryLock(path string, how int) (*lock, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	l := &lock{os.NewFile(uintptr(fd), path)}
	if err := unix.Flock(fd, how|unix.LOCK_NB); err != nil {
		_ = l.dir.Close()
		if errors.Is(err, unix.EWOULDBLOCK) {
			return nil, errLocked
		}
		return nil, &fs.PathError{Op: "lock", Path: path, Err: err}
	}
	// The last holder may have deleted the folder, and another taken its name.
	locked, _ := l.dir.Stat()
	if named, err := os.Stat(path); err != nil || !os.SameFile(locked, named) {
		l.release()
		return nil, errLocked
	}
	return l, nil
}

// lockDir makes a folder if need be, and waits to have it alone.
func lockDir(ctx context.Context, path string) (*lock, error) {
	for {
		if err := os.Mkdir(path, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
			return nil, err
		}
		l, err := tryLock(path, exclusive)
		if !errors.Is(err, errLocked) && !errors.Is(err, fs.ErrNotExist) {
			return l, err
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(lockRetry):
		}
	}
}

func (l *lock) release() {
	// A child that is being forked holds the descriptor too, so closing is not enough.
	_ = unix.Flock(int(l.dir.Fd()), unix.LOCK_UN)
	_ = l.dir.Close()
}
