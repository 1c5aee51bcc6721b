// Package batcher has the parts from which schedulers form batches: which requests
// may share one, how large it should be, when to look again, and the order of the
// responses.
package batcher

import (
	"slices"
	"time"

	"neso/internal/infer"
)

// A Policy says how large a batch should be, and how long to wait for it. Sizes
// count rows.
type Policy struct {
	maxRows   int
	preferred []int // ascending, never empty
	delay     time.Duration
}

// Settings are the part of a configuration that shapes batches.
type Settings interface {
	GetPreferredBatchSize() []int32
	GetMaxQueueDelayMicroseconds() uint64
}

// NewPolicy returns the policy for valid settings.
func NewPolicy(maxRows int32, settings Settings) Policy {
	if maxRows <= 1 {
		// A batch always takes its first request, whatever its size.
		return Policy{maxRows: 1, preferred: []int{1}}
	}
	p := Policy{maxRows: int(maxRows), delay: infer.Microseconds(settings.GetMaxQueueDelayMicroseconds())}
	for _, size := range settings.GetPreferredBatchSize() {
		p.preferred = append(p.preferred, int(size))
	}
	if len(p.preferred) == 0 {
		p.preferred = []int{p.maxRows}
	}
	slices.Sort(p.preferred)
	return p
}

// Flush ends all waiting for fuller batches.
func (p *Policy) Flush() { p.delay = 0 }

// Smallest is the fewest rows that can cut a wait short.
func (p *Policy) Smallest() int { return p.preferred[0] }

func (p *Policy) largest() int { return p.preferred[len(p.preferred)-1] }

// Reach is the most rows that Decide can choose, and so how far to scan: only
// an expired delay sends more than the largest preferred size.
func (p *Policy) Reach() int {
	if p.delay == 0 {
		return p.largest()
	}
	return p.maxRows
}

// A Scan describes the requests at the front of the queue that could share a batch.
type Scan struct {
	Rows    []int         // of each request, in turn; never empty
	Waited  time.Duration // by the oldest of them
	Stopped bool          // the next request could not join, so waiting would add nothing
}

// Decide returns how many of the scanned requests run now or, if none do, how
// much longer they may wait.
func (p *Policy) Decide(s Scan) (count int, wait time.Duration) {
	if p.delay > 0 && s.Waited >= p.delay {
		return len(s.Rows), 0
	}
	total := 0
	for i, rows := range s.Rows {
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
	case s.Stopped || p.delay == 0:
		return len(s.Rows), 0
	default:
		return 0, p.delay - s.Waited
	}
}
