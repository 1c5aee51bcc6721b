package httpapi

import (
	"errors"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// hungUp reports whether the peer has closed its end. It neither reads nor waits.
func hungUp(socket net.Conn) bool {
	source, ok := socket.(syscall.Conn)
	if !ok {
		return false
	}
	raw, err := source.SyscallConn()
	if err != nil {
		return true
	}
	closed := false
	err = raw.Control(func(fd uintptr) { closed = peerClosed(fd) })
	return closed || err != nil
}

// awaitHangUp is hungUp that waits, until the socket's read deadline. It reads nothing,
// but no other goroutine can meanwhile.
func awaitHangUp(socket net.Conn) bool {
	source, ok := socket.(syscall.Conn)
	if !ok {
		return false
	}
	raw, err := source.SyscallConn()
	return err != nil || !errors.Is(raw.Read(peerClosed), os.ErrDeadlineExceeded)
}

func peerClosed(fd uintptr) bool {
	for {
		ready, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLRDHUP}}, 0)
		if !errors.Is(err, unix.EINTR) {
			return err == nil && ready > 0
		}
	}
}
