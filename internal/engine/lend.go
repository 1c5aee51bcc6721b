package engine

import (
	"time"

	"neso/internal/infer"
)

// stalledAfter tells a sink that waits from one that is only passing a response on.
const stalledAfter = 10 * time.Millisecond

// A streamLoan covers the delivery of a nested stream's responses. A model that is
// ahead of its reader waits there, and the reader may need the model's resources of
// the rate limiter to catch up.
type streamLoan struct {
	// stalled spares the later responses the delay, as the model stays ahead.
	stalled bool
}

func (s *streamLoan) during(b *infer.Batch) (delivered func()) {
	switch {
	case b == nil || b.Lender == nil:
		return func() {}
	case s.stalled:
		return b.Lender.Lend()
	}
	loan := make(chan func(), 1)
	timer := time.AfterFunc(stalledAfter, func() { loan <- b.Lender.Lend() })
	return func() {
		if s.stalled = !timer.Stop(); s.stalled {
			takeBack := <-loan
			takeBack()
		}
	}
}
