package engine

import (
	"time"

	"neso/internal/infer"
)

// stalledAfter tells a sink that waits from one that is only passing a response on.
const stalledAfter = 10 * time.Millisecond

// lendIfStalled covers the delivery of a nested stream's response. A model that is
// ahead of its reader waits there, and the reader may need the model's resources of
// the rate limiter to catch up.
func lendIfStalled(b *infer.Batch) (delivered func()) {
	if b == nil || b.Lender == nil {
		return func() {}
	}
	loan := make(chan func(), 1)
	timer := time.AfterFunc(stalledAfter, func() { loan <- b.Lender.Lend() })
	return func() {
		if !timer.Stop() {
			takeBack := <-loan
			takeBack()
		}
	}
}
