package dynamic

import (
	"slices"
	"time"
)

// nearBest is the share of the best throughput that a batch may settle for, to shed less. It is
// close to 1 because a noisy estimate often makes small batches look as good as large ones.
const nearBest = 0.995

// A waiter is a queued request, as a plan sees it.
type waiter struct {
	rows   int
	waited time.Duration
}

// An outlook is all that decides a batch under a latency target.
type outlook struct {
	cost    cost
	target  time.Duration
	maxRows int

	// taken stands for the more urgent requests that are in the batch already.
	taken waiter
	queue []waiter // those that could share a batch, oldest first; never empty
	// more says that others like them follow, and closed that no new request could join.
	more, closed bool
	// others has the time until each other instance is free. decide overwrites it.
	others []time.Duration
	// strained says that requests were shed lately, so that capacity is worth a delay.
	strained bool
	// expiry is the time until the first timeout in the queue.
	expiry time.Duration
}

// A plan sheds the first requests and runs some that follow them, or else waits.
// It is empty only if nothing should join those that are taken.
type plan struct {
	shed, run int
	wait      time.Duration
}

// reachable reports whether one row can be answered in time on an idle model.
func (o *outlook) reachable() bool { return o.cost.mean(1) < o.target }

// budget is the time in which a request must be answered. A target that is out of reach
// would shed everything, so it gives way to the time to wait out one execution and run.
func (o *outlook) budget() time.Duration {
	if o.reachable() {
		return o.target
	}
	return 2*o.cost.mean(1) + o.cost.margin(2*o.cost.mean(1))
}

// slack is how long the oldest request in a batch of so many rows may have waited. The
// margin for noise leaves at least half of what one row has to spare.
func (o *outlook) slack(rows int) time.Duration {
	budget, mean := o.budget(), o.cost.mean(rows)
	return budget - mean - min(o.cost.margin(mean), (budget-o.cost.mean(1))/2)
}

// limit keeps a batch within sight of the sizes that have been measured.
func (o *outlook) limit() int { return min(o.maxRows, max(2*o.cost.largest, 8)) }

// fit returns how many from queue[first] on can join taken in a batch that starts
// after delay, and the rows of them all.
func (o *outlook) fit(taken waiter, first int, delay time.Duration) (count, rows int) {
	waited, limit := max(taken.waited, o.queue[first].waited)+delay, o.limit()
	rows = taken.rows
	for _, w := range o.queue[first:] {
		if rows > 0 && rows+w.rows > limit || waited > o.slack(rows+w.rows) {
			break
		}
		count, rows = count+1, rows+w.rows
	}
	return count, rows
}

func (o *outlook) decide() plan {
	count, rows := o.fit(o.taken, 0, 0)
	if count == len(o.queue) && !o.more {
		if wait := o.delay(rows); wait > 0 {
			return plan{wait: wait}
		}
		return plan{run: count}
	}
	if rows > 0 && (rows >= o.limit() || o.clears(count, rows)) {
		return plan{run: count}
	}
	return o.mostProductive()
}

// delay is how much longer a batch that holds the whole queue waits for company. In all
// it waits no longer than the fixed cost of the execution that company would save.
func (o *outlook) delay(rows int) time.Duration {
	if !o.strained || o.closed || o.taken.rows > 0 || rows >= o.limit() {
		return 0
	}
	slack := o.slack(rows + 1)
	wait := min(o.cost.mean(0), slack-slack/16) - o.queue[0].waited // an alarm may be late
	return min(wait, o.expiry-1)
}

// clears reports whether the rest of the queue is answered in time after a first batch.
func (o *outlook) clears(count, rows int) bool {
	free := append(o.others, o.cost.mean(rows)) //nolint:gocritic // others is scratch
	for next := count; next < len(o.queue); next += count {
		soonest := slices.Index(free, slices.Min(free))
		if count, rows = o.fit(waiter{}, next, free[soonest]); count == 0 {
			return false
		}
		free[soonest] += o.cost.mean(rows)
	}
	return true
}

// mostProductive is for a queue that will lose requests whatever is done. Its oldest have
// time only for small batches, which would leave the next ones as short of time. So they
// give way to the first batch that runs rows about as fast as any.
func (o *outlook) mostProductive() plan {
	speed := func(rows int) float64 { return float64(rows) / float64(max(o.cost.mean(rows), 1)) }
	best, last := 0, 0
	for first := range o.queue {
		count, rows := o.fit(o.taken, first, 0)
		if count > 0 && rows > best {
			best, last = rows, first
		}
		if best >= o.limit() || count > 0 && first+count == len(o.queue) {
			break
		}
	}
	switch {
	case best == 0 && o.taken.rows > 0:
		return plan{}
	case best == 0 && o.more:
		return plan{shed: len(o.queue)}
	case best == 0:
		// Requests too large ever to be in time still run on an instance with nothing better to do.
		return plan{shed: len(o.queue) - 1, run: 1}
	case o.more && best < o.limit() && last > len(o.queue)/2:
		return plan{shed: last} // a better batch may lie beyond what was read
	}
	for first := 0; ; first++ {
		if count, rows := o.fit(o.taken, first, 0); count > 0 && speed(rows) >= nearBest*speed(best) {
			return plan{shed: first, run: count}
		}
	}
}
