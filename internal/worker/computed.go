package worker

import (
	"time"

	"neso/internal/infer"
)

// appendComputed tells the server which part of a batch's time was the model's own work.
func appendComputed(out []byte, id uint64, b *infer.Batch) []byte {
	if b == nil || b.ComputeStart.IsZero() || b.ComputeEnd.IsZero() {
		return appendNumbers(out, frameComputed, id, 0, 0)
	}
	return appendNumbers(out, frameComputed, id, uint64(b.ComputeStart.UnixNano()), uint64(b.ComputeEnd.UnixNano()))
}

func (l *Link) receiveComputed(id uint64, c *cursor) {
	start, end := int64(c.uint64()), int64(c.uint64())
	if start == 0 || end < start {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	// Once a request has ended, its statistics may be reading the times.
	if b := l.batches[id]; b != nil && b.scheduled != nil && b.open == len(b.scheduled.Requests) {
		// Counted from the batch's start, so that they have a reading of the monotonic clock.
		began := b.scheduled.Start
		b.scheduled.ComputeStart = began.Add(max(time.Duration(start-began.UnixNano()), 0))
		b.scheduled.ComputeEnd = b.scheduled.ComputeStart.Add(time.Duration(end - start))
	}
}
