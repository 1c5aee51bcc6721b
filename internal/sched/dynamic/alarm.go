package dynamic

import "time"

// An alarm is a scheduler's one timer. It may ring early or for nothing, so ring
// must look at the clock. It is not safe for concurrent use.
type alarm struct {
	ring  func()
	at    time.Duration // never while stopped
	timer *time.Timer
}

// set makes the alarm ring no later than at. It is not moved back: under load
// the next deadline changes with every batch, and ringing early costs less.
func (a *alarm) set(at, now time.Duration) {
	switch {
	case at == never:
		a.stop()
	case at >= a.at:
	case a.timer == nil:
		a.at, a.timer = at, time.AfterFunc(at-now, a.ring)
	default:
		a.at = at
		a.timer.Reset(at - now)
	}
}

func (a *alarm) stop() {
	if a.at != never {
		a.at = never
		a.timer.Stop()
	}
}
