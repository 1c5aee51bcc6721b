package wake

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// A Waker makes a Go timer punctual. An idle Go process sleeps in epoll_wait,
// which counts whole milliseconds, so a queue delay of 100 µs would last 1.1 ms.
// A timerfd in the runtime's poller ends that sleep on time. Nothing reads it:
// once awake, the runtime runs the timers that are due.
type Waker struct {
	held timerFD // zero between waits
}

type timerFD struct {
	file *os.File // keeps fd open and in the poller
	fd   int
}

// spareTimerFDs is shared, so that descriptors do not grow with idle models.
var spareTimerFDs = make(chan timerFD, 8)

// After wakes the process when wait has passed. It ignores failures, which leave the timer as
// late as it would have been.
func (w *Waker) After(wait time.Duration) {
	if w.held.file == nil {
		select {
		case w.held = <-spareTimerFDs:
		default:
			fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
			if err != nil {
				return
			}
			w.held = timerFD{os.NewFile(uintptr(fd), "timerfd"), fd}
		}
	}
	_ = unix.TimerfdSettime(w.held.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(wait))}, nil)
}

// Release gives up what After took. The Waker may be used again.
func (w *Waker) Release() {
	if w.held.file == nil {
		return
	}
	select {
	case spareTimerFDs <- w.held:
	default:
		_ = w.held.file.Close()
	}
	w.held = timerFD{}
}
