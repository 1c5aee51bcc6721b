package perf

import (
	"context"
	"time"
)

type ending int

const (
	finished ending = iota
	timedOut
	interrupted
)

// watch returns when the run has stopped. Meanwhile it does what is too slow for the callers to do.
func (r *run) watch(ctx context.Context, statistics *statisticsLog) ending {
	ticker := time.NewTicker(min(progressEvery, r.options.Timeout))
	defer ticker.Stop()
	var edge time.Duration
	var cooled <-chan time.Time
	for {
		var how ending
		var expired, tick bool
		select {
		case <-r.changed:
		case <-ticker.C:
			tick = true
		case <-cooled:
			expired = true
		case <-ctx.Done():
			how = interrupted
		}

		r.mu.Lock()
		now := r.now()
		switch {
		case how == interrupted:
			// A request no older than an ordinary one says nothing by being cut short.
			r.giveUp(r.slowest())
		case expired:
			r.giveUp(0)
		case r.phase < cooling && now-r.lastAnswer >= r.options.Timeout && r.longestWait(now) >= r.options.Timeout:
			how = timedOut
			r.giveUp(0)
		case r.phase == cooling && cooled == nil:
			cooled = time.After(r.patience())
		}
		phase, latestEdge, progress := r.phase, r.current.from.at, r.progress(now)
		r.mu.Unlock()

		if latestEdge > edge && how == finished {
			edge = latestEdge
			statistics.read(ctx, edge)
		}
		if phase == stopped {
			return how
		}
		if tick && phase < cooling && r.options.Progress != nil {
			r.options.Progress(progress)
		}
	}
}

func (r *run) progress(now time.Duration) Progress {
	w := r.current
	progress := Progress{
		Load: r.load, Elapsed: now, Requests: w.requests, Errors: w.failures.count,
		Throughput: ratio(float64(w.rows), (now - w.from.at).Seconds()), MeanLatency: w.latency.mean(),
	}
	if r.phase != warming {
		progress.Window = len(r.windows) + 1
	}
	return progress
}

// giveUp stops the run at once. Requests that have waited for longer than patience enter the
// latencies with the time that they have waited.
func (r *run) giveUp(patience time.Duration) {
	if r.phase == stopped {
		return
	}
	now := r.now()
	r.last = r.mark(now)
	if r.phase != cooling {
		r.end = r.last
		r.current.close(r.end, r.load, r.options.Percentile)
		r.windows = append(r.windows, r.current)
	}
	r.phase = stopped

	before := min(r.end.at, now-patience)
	for _, s := range r.slots {
		if s.busy && s.due < before {
			r.tail.latency.add(now-s.due, 1)
			r.unanswered++
		}
	}
	// Those never sent may be millions, so they are entered in groups.
	overdue := r.overdue(before)
	group := overdue/10_000 + 1
	for i := int64(0); i < overdue; i += group {
		due := r.next + time.Duration(float64(i)/r.load.Rate*float64(time.Second))
		r.tail.latency.add(now-due, min(group, overdue-i))
	}
	r.unanswered += overdue
}

// slowest is the longest that a measured request took.
func (r *run) slowest() time.Duration {
	slowest := r.current.latency.most
	for _, w := range r.windows {
		slowest = max(slowest, w.latency.most)
	}
	return slowest
}

// patience is how long the cool-down may last.
func (r *run) patience() time.Duration {
	patience := min(max(r.options.Interval, 100*time.Millisecond), time.Second)
	if !swamped(r.windows) {
		patience = max(patience, 2*r.slowest())
	}
	return min(patience, r.options.Timeout)
}
