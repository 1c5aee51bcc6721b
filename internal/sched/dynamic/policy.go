package dynamic

import (
	"time"

	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/sched/batcher"
)

func newPolicy(cfg *pb.ModelConfig) batcher.Policy {
	if cfg.GetDynamicBatching() == nil {
		return batcher.NewPolicy(1, nil)
	}
	return batcher.NewPolicy(cfg.GetMaxBatchSize(), cfg.GetDynamicBatching())
}

// An admission says on what terms a request waits.
type admission struct {
	level   uint64        // lower runs sooner
	limit   int           // on the requests waiting at the level; 0 is none
	timeout time.Duration // 0 is none
	demote  bool          // the timeout puts it behind its level, and does not fail it
	sheds   bool          // it is the latency target that ends the wait
}

// admit applies a model's queue policies to a request. batching may be nil.
func admit(batching *pb.ModelDynamicBatching, priority uint64, timeout time.Duration) admission {
	var a admission
	policy := batching.GetDefaultQueuePolicy()
	if levels := batching.GetPriorityLevels(); levels > 0 {
		a.level = priority
		if priority == 0 || priority > levels {
			a.level = batching.GetDefaultPriorityLevel()
		}
		if own, ok := batching.GetPriorityQueuePolicy()[a.level]; ok {
			policy = own
		}
	}
	a.limit = int(policy.GetMaxQueueSize())
	a.demote = policy.GetTimeoutAction() == pb.ModelQueuePolicy_DELAY
	a.timeout = infer.Microseconds(policy.GetDefaultTimeoutMicroseconds())
	// As in Triton, an override has no effect where there is no default to shorten.
	if policy.GetAllowTimeoutOverride() && timeout > 0 {
		a.timeout = min(a.timeout, timeout)
	}
	return a
}
