package dynamic

import (
	"context"
	"fmt"

	"neso/internal/infer"
)

// Clients match on "Exceeds maximum queue size" and "Request timeout expired".

func (s *Scheduler) errFull(a admission) error {
	level := ""
	if a.level != 0 {
		level = fmt.Sprintf(" at priority %d", a.level)
	}
	return infer.Errorf(infer.Unavailable,
		"Exceeds maximum queue size: model %s has %d waiting%s; retry later, or raise max_queue_size or the instance count",
		s.model, a.limit, level)
}

func (s *Scheduler) errTimedOut(a admission) error {
	return infer.Errorf(infer.Unavailable,
		"Request timeout expired: waited %v in the queue of model %s; retry later, or raise the timeout (default_timeout_microseconds, or the request's own) or the instance count",
		a.timeout, s.model)
}

func (s *Scheduler) errAbandoned(ctx context.Context) error {
	return fmt.Errorf("model %s: the caller gave up before the request ran: %w", s.model, ctx.Err())
}

func (s *Scheduler) errClosed() error {
	return infer.Errorf(infer.Unavailable, "model %s is being unloaded; retry once it is ready again", s.model)
}

func (s *Scheduler) errPanicked(cause any) error {
	return infer.Errorf(infer.Internal, "model %s: the backend panicked: %s; the server's log has the stack", s.model, infer.Quote(fmt.Sprint(cause)))
}
