package httpapi

import (
	"os"
	"sync/atomic"
	"syscall"
	"testing"
)

// watchedSocket counts the spins on a pipe.
type watchedSocket struct {
	*os.File
	spins int
}

func (s *watchedSocket) SyscallConn() (syscall.RawConn, error) {
	s.spins++
	return s.File.SyscallConn()
}

func TestSpinningIsOnlyForALoneQuickClient(t *testing.T) {
	read, write, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer read.Close()
	defer write.Close()
	var latest atomic.Pointer[spinner]
	spinsOver := func(requests int, spinners ...*spinner) int {
		socket := &watchedSocket{File: read}
		for i := range requests {
			spinners[i%len(spinners)].await(socket)
		}
		return socket.spins
	}

	if got := spinsOver(1000, &spinner{latest: &latest}); got > 12 {
		t.Errorf("a slow client was spun for %d times in 1,000 requests", got)
	}
	if _, err := write.WriteString("the next request"); err != nil {
		t.Fatal(err)
	}
	for want, spinners := range map[int][]*spinner{
		99: {{latest: &latest}},
		0:  {{latest: &latest}, {latest: &latest}, {}},
	} {
		if got := spinsOver(100, spinners...); got != want {
			t.Errorf("%d quick clients were spun for %d times, want %d", len(spinners), got, want)
		}
	}
}
