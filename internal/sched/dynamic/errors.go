package dynamic

import (
	"fmt"
	"time"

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

func (s *Scheduler) errShed(e *entry) error {
	return infer.Errorf(infer.Unavailable,
		"Request shed: model %s is too busy to answer within its latency target of %v, after %v in its queue; retry later, or raise neso.latency_target or the instance count",
		s.model, s.target.target, (s.now() - e.arrived).Round(time.Microsecond))
}

func (s *Scheduler) errTimedOut(a admission) error {
	return infer.Errorf(infer.Unavailable,
		"Request timeout expired: waited %v in the queue of model %s; retry later, or raise the timeout (default_timeout_microseconds, or the request's own) or the instance count",
		a.timeout, s.model)
}
