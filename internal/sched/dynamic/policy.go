package dynamic

import (
	"slices"
	"time"

	"neso/internal/infer"
	"neso/internal/pb"
)

// A batchPolicy says how large a batch should be, and how long to wait for it.
// Sizes count rows.
type batchPolicy struct {
	maxRows   int
	preferred []int // ascending, never empty
	delay     time.Duration
}

func newBatchPolicy(cfg *pb.ModelConfig) batchPolicy {
	batching := cfg.GetDynamicBatching()
	if batching == nil || cfg.GetMaxBatchSize() <= 1 {
		// A batch always takes its first request, whatever its size.
		return batchPolicy{maxRows: 1, preferred: []int{1}}
	}
	p := batchPolicy{
		maxRows: int(cfg.GetMaxBatchSize()),
		delay:   infer.Microseconds(batching.GetMaxQueueDelayMicroseconds()),
	}
	for _, size := range batching.GetPreferredBatchSize() {
		p.preferred = append(p.preferred, int(size))
	}
	if len(p.preferred) == 0 {
		p.preferred = []int{p.maxRows}
	}
	slices.Sort(p.preferred)
	return p
}

func (p *batchPolicy) smallest() int { return p.preferred[0] }
func (p *batchPolicy) largest() int  { return p.preferred[len(p.preferred)-1] }

// reach is the most rows that decide can choose, and so how far to scan: only
// an expired delay sends more than the largest preferred size.
func (p *batchPolicy) reach() int {
	if p.delay == 0 {
		return p.largest()
	}
	return p.maxRows
}

// A scan describes the requests at the front of the queue that could share a batch.
type scan struct {
	rows    []int         // of each request, in turn; never empty
	waited  time.Duration // by the oldest of them
	stopped bool          // the next request could not join, so waiting would add nothing
}

// decide returns how many of the scanned requests run now or, if none do, how
// much longer they may wait.
func (p *batchPolicy) decide(s scan) (count int, wait time.Duration) {
	if p.delay > 0 && s.waited >= p.delay {
		return len(s.rows), 0
	}
	total := 0
	for i, rows := range s.rows {
		if total += rows; total > p.largest() {
			if count == 0 {
				count = max(i, 1)
			}
			break
		}
		if _, hit := slices.BinarySearch(p.preferred, total); hit {
			count = i + 1
		}
	}
	switch {
	case count > 0:
		return count, 0
	case s.stopped || p.delay == 0:
		return len(s.rows), 0
	default:
		return 0, p.delay - s.waited
	}
}

// An admission says on what terms a request waits.
type admission struct {
	level   uint64        // lower runs sooner
	limit   int           // on the requests waiting at the level; 0 is none
	timeout time.Duration // 0 is none
	demote  bool          // the timeout puts it behind its level, and does not fail it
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
