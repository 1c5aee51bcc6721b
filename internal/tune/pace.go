package tune

import (
	"context"
	"fmt"
	"time"
)

const (
	leastLoadLimit = 30 * time.Second
	leastPatience  = 5 * time.Second
)

// A pace is how long things have taken, from which the time limits follow.
type pace struct {
	// copy is the time to copy the models.
	copy time.Duration
	// firstStart includes building snapshots. start is the latest, with settling and checking.
	firstStart, start time.Duration
	// request is the original's first, alone.
	request time.Duration
}

// patience is how long a server may answer nothing.
func (p *pace) patience() time.Duration { return max(leastPatience, 100*p.request) }

func (p *pace) loadLimit() time.Duration { return max(leastLoadLimit, 5*p.firstStart, p.patience()) }

func (p *pace) limitLoad(ctx context.Context) (context.Context, context.CancelFunc) {
	limit := p.loadLimit()
	return context.WithTimeoutCause(ctx, limit, fmt.Errorf("it hung: it was not ready after %v", limit.Round(time.Second)))
}

// trialLength is how long a trial measures: long enough for a percentile, and short
// enough for dozens of them.
func (t *tuner) trialLength() time.Duration {
	return min(max(seconds(t.Goal.TimeBudgetSeconds)/120, 200*time.Millisecond), 10*time.Second)
}

// turnLength is the same for each of the final measurements.
func (t *tuner) turnLength() time.Duration { return t.trialLength() * 3 / 2 }

// turnCost adds the warm-up, and the answers that are awaited before and after.
func (t *tuner) turnCost(latency time.Duration) time.Duration {
	return t.turnLength()*5/4 + 3*latency + 50*time.Millisecond
}

// reserve is the part of the available time that the search leaves for the final
// measurements and the output.
func (t *tuner) reserve(available, latency time.Duration) time.Duration {
	whole := (2*rounds+spareTurns)*t.turnCost(latency) + (rounds+1)*t.pace.start
	least := 2 * (t.turnCost(latency) + t.pace.start)
	return max(min(whole, available/3), least) + 2*t.pace.copy
}
