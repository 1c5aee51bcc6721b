package sequence

import (
	"fmt"
	"time"

	"neso/internal/infer"
)

// Clients match on these messages up to the first semicolon or colon.

func (s *Scheduler) errRows(rows int) error {
	return infer.Invalidf(
		"inference request to model %s must specify batch-size 1 due to requirements of sequence batcher; it has %d rows, so send each as a request of its own",
		s.model, rows)
}

func (s *Scheduler) errNoID() error {
	return infer.Invalidf(
		"inference request to model %s must specify a non-zero or non-empty correlation ID; set sequence_id, and sequence_start on the first request",
		s.model)
}

func (s *Scheduler) errNotStarted(id any) error {
	return infer.Invalidf(
		"inference request for sequence %s to model %s must specify the START flag on the first request of the sequence; "+
			"set sequence_start. A sequence also ends when one of its requests is cancelled, when its worker dies, and after %v idle (max_sequence_idle_microseconds)",
		describe(id), s.model, s.maxIdle)
}

func (s *Scheduler) errTimedOut(id any, timeout time.Duration) error {
	return infer.Errorf(infer.Unavailable,
		"timeout of the corresponding sequence has been expired: sequence %s waited %v for a slot of model %s; start it again later, or raise the timeout or the instance count",
		describe(id), timeout, s.model)
}

func (s *Scheduler) errCutShort(id any) error {
	return infer.Errorf(infer.Cancelled, "model %s: sequence %s ended when an earlier request in it was cancelled; start it again", s.model, describe(id))
}

func (s *Scheduler) errForgotten(id any) error {
	return infer.Errorf(infer.Unavailable, "model %s: sequence %s ended when its worker died; start it again", s.model, describe(id))
}

// describe writes an ID escaped, but without quotation marks, as clients expect it.
func describe(id any) string {
	quoted := infer.Quote(fmt.Sprint(id))
	return quoted[1 : len(quoted)-1]
}
