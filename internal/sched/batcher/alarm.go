package batcher

import (
	"math"
	"time"

	"neso/internal/wake"
)

// Never is later than any time on a scheduler's clock.
const Never = time.Duration(math.MaxInt64)

// shortWait is the longest wait to which a millisecond's lateness matters.
const shortWait = 50 * time.Millisecond

// An Alarm is a scheduler's one timer. It may ring early or for nothing, so ring
// must look at the clock. It is not safe for concurrent use.
type Alarm struct {
	ring  func()
	at    time.Duration // Never while stopped
	timer *time.Timer
	waker wake.Waker
}

// NewAlarm returns an alarm that is stopped.
func NewAlarm(ring func()) Alarm { return Alarm{ring: ring, at: Never} }

// Set makes the alarm ring no later than at. It is not moved back: under load
// the next deadline changes with every batch, and ringing early costs less.
func (a *Alarm) Set(at, now time.Duration) {
	if at == Never {
		a.Stop()
	}
	if at >= a.at {
		return
	}
	a.at = at
	wait := at - now
	if a.timer == nil {
		a.timer = time.AfterFunc(wait, a.ring)
	} else {
		a.timer.Reset(wait)
	}
	if wait <= shortWait {
		a.waker.After(wait)
	}
}

// Stop must be called when the alarm has rung, before it is set again.
func (a *Alarm) Stop() {
	if a.at != Never {
		a.at = Never
		a.timer.Stop()
		a.waker.Release()
	}
}

// Stopped reports whether the alarm is off.
func (a *Alarm) Stopped() bool { return a.at == Never }
