package dynamic

import "time"

// shortWait is the longest wait to which a millisecond's lateness matters.
const shortWait = 50 * time.Millisecond

// An alarm is a scheduler's one timer. It may ring early or for nothing, so ring
// must look at the clock. It is not safe for concurrent use.
type alarm struct {
	ring  func()
	at    time.Duration // never while stopped
	timer *time.Timer
	waker waker
}

// set makes the alarm ring no later than at. It is not moved back: under load
// the next deadline changes with every batch, and ringing early costs less.
func (a *alarm) set(at, now time.Duration) {
	if at == never {
		a.stop()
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
		a.waker.wakeAfter(wait)
	}
}

func (a *alarm) stop() {
	if a.at != never {
		a.at = never
		a.timer.Stop()
		a.waker.release()
	}
}
