package parking

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"neso/internal/worker"
)

const orphanPoll = 50 * time.Millisecond

// sendFiles sends one byte with the files attached, so concurrent calls do not mix.
func sendFiles(socket *os.File, files ...*os.File) error {
	fds := make([]int, len(files))
	for i, file := range files {
		fds[i] = int(file.Fd())
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	waitErr := raw.Write(func(fd uintptr) bool {
		err = unix.Sendmsg(int(fd), []byte{0}, unix.UnixRights(fds...), nil, unix.MSG_NOSIGNAL)
		return !errors.Is(err, unix.EAGAIN)
	})
	return errors.Join(waitErr, err)
}

// exitError words a wait status as os/exec does.
func exitError(raw uint32) error {
	switch status := unix.WaitStatus(raw); {
	case status.Signaled():
		return worker.Ended(status.Signal(), fmt.Errorf("signal: %v", status.Signal()))
	case status.ExitStatus() != 0:
		return fmt.Errorf("exit status %d", status.ExitStatus())
	default:
		return nil
	}
}

// awaitOrphan returns when a worker that has lost its parent has ended.
func awaitOrphan(pid int) {
	// The open file stays tied to this process, should another get its id.
	if stat, err := os.Open(fmt.Sprintf("/proc/%d/stat", pid)); err == nil {
		defer stat.Close()
		for buffer := make([]byte, 128); ; time.Sleep(orphanPoll) {
			n, _ := stat.ReadAt(buffer, 0)
			if n == 0 || bytes.HasPrefix(buffer[bytes.LastIndexByte(buffer[:n], ')')+1:], []byte(" Z")) {
				break
			}
		}
	}
	// A server that is a container's first process has inherited it.
	if os.Getpid() == 1 {
		_, _ = unix.Wait4(pid, nil, unix.WNOHANG, nil)
	}
}
