//go:build !linux

package wake

import "time"

// A Waker has nothing to do where Go's poller sleeps for exact times, as kqueue does.
type Waker struct{}

func (*Waker) After(time.Duration) {}
func (*Waker) Release()            {}
