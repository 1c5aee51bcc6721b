package httpapi

import (
	"errors"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"neso/internal/wake"
)

// spinFor is a little more than a quick local client takes between two requests.
const spinFor = 100 * time.Microsecond

// A spinner watches for a lone client's next request for a moment before its
// connection sleeps. Waking a processor takes several times as long as answering
// from a small model.
type spinner struct {
	// latest is the server's: the spinner of the connection that was last answered.
	// It is nil if the server has no processor to spare.
	latest  *atomic.Pointer[spinner]
	backoff wake.Backoff
}

// await returns when the socket has something to read, or should be slept on.
func (s *spinner) await(socket any) {
	if s.latest == nil || s.latest.Swap(s) != s {
		return // there are other clients to spend the time on
	}
	if s.backoff.Due() {
		s.backoff.Settle(s.spin(socket))
	}
}

func (s *spinner) spin(socket any) (ready bool) {
	source, ok := socket.(syscall.Conn)
	if !ok {
		return false
	}
	raw, err := source.SyscallConn()
	return err == nil && raw.Control(func(fd uintptr) {
		poll := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
		for began := time.Now(); !ready && time.Since(began) < spinFor; {
			count, err := unix.Poll(poll, 0)
			ready = count > 0 || err != nil && !errors.Is(err, unix.EINTR)
		}
	}) == nil && ready
}
