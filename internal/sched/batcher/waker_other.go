//go:build !linux

package batcher

import "time"

// A waker has nothing to do where Go's poller sleeps for exact times, as kqueue does.
type waker struct{}

func (*waker) wakeAfter(time.Duration) {}
func (*waker) release()                {}
