package worker

import (
	"math"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"neso/internal/infer"
)

// NoteActivity adds a moment to the trace of a request that a child serves, unless the server
// has had its final response. The time is CLOCK_MONOTONIC's, which all processes share.
func (l *Link) NoteActivity(r *infer.Request, name string, nanoseconds uint64) {
	if s := servedAs(r); s != nil {
		frame := le.AppendUint64(le.AppendUint64(beginFrame(nil, frameActivity), s.id), nanoseconds)
		l.socket.send(endFrame(append(frame, name...), 0), nil)
	}
}

func (l *Link) receiveActivity(id uint64, c *cursor) {
	at := monotonicZero().Add(time.Duration(c.uint64()))
	l.mu.Lock() // a request is settled under it, before its step ends
	defer l.mu.Unlock()
	if a := l.asked[id]; a != nil && a.step != nil {
		a.step.Note(string(c.rest), at)
	}
}

// monotonicZero is when that clock read 0. Go hides its own readings of it, so the two are
// matched up, by the closest of a few tries.
var monotonicZero = sync.OnceValue(func() (zero time.Time) {
	closest := time.Duration(math.MaxInt64)
	for range 5 {
		var reading unix.Timespec
		before := time.Now()
		_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &reading) // every Linux has this clock
		if took := time.Since(before); took < closest {
			closest, zero = took, before.Add(took/2-time.Duration(reading.Nano()))
		}
	}
	return zero
})
