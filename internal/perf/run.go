package perf

import (
	"sync"
	"time"
)

type phase int

const (
	warming phase = iota
	measuring
	// The load stays on until the requests that were due in the last window have been answered.
	// Without it they would meet an emptying server, or wait for a batch that never fills.
	cooling
	stopped
)

// A slot is the place of one request in flight.
type slot struct {
	busy bool
	due  time.Duration
	// sendable is due, or later if the request had to wait for a slot.
	sendable time.Duration
	wake     chan struct{} // an open loop's pacer has filled the slot
}

// A run is the bookkeeping of one measurement: when requests are due, and which window an answer
// falls in. Windows are closed by the answer that completes them, so their edges are exact
// however late other goroutines run. Times count from epoch.
type run struct {
	load    Load
	options Options
	epoch   time.Time
	changed chan struct{} // a window has closed or the phase has moved on

	mu         sync.Mutex
	phase      phase
	slots      []*slot
	idle       []*slot // longest idle first, which keeps every connection and sequence alive
	sent       int64
	answered   int64
	lastAnswer time.Duration
	lastFull   time.Duration // when every slot that may exist was last busy

	// An open loop's next request. Those overdue behind it take no memory.
	next     time.Duration
	schedule schedule

	warmup, current *window
	windows         []*window

	// These are set from the end of the last window.
	end        mark
	owed       int // requests in flight that were due before end
	tail       sample
	unanswered int64
	last       mark // when the run stopped
	// crowded says that this process and others together kept its cores busy.
	crowded bool

	// With a RequestCount: when half of the requests had fallen due, and when all had.
	halfDue, allDue mark
}

func newRun(load Load, options Options) *run {
	return &run{load: load, options: options, changed: make(chan struct{}, 1), schedule: newSchedule(load, options)}
}

func (r *run) begin() {
	r.epoch = time.Now()
	r.current = &window{from: mark{cpu: processCPU()}}
	if r.options.Warmup == 0 && r.options.WarmupRequests == 0 {
		r.phase = measuring
	}
}

func (r *run) now() time.Duration { return time.Since(r.epoch) }

// unsent is how many requests a RequestCount still allows.
func (r *run) unsent() int64 {
	if r.options.RequestCount == 0 {
		return 1 << 62
	}
	return int64(r.options.RequestCount) - r.sent
}

// overdue is how many requests were due before t and have not been sent. For Poisson arrivals it
// is their expected number.
func (r *run) overdue(t time.Duration) int64 {
	if !r.load.open() || r.next >= t {
		return 0
	}
	return min(1+int64((t-r.next-1).Seconds()*r.load.Rate), r.unsent())
}

func (r *run) mark(now time.Duration) mark {
	due := r.sent + r.overdue(now)
	return mark{at: now, cpu: processCPU(), due: due, waiting: due - r.answered}
}

func (r *run) hasWork(now time.Duration) bool {
	return r.phase != stopped && r.unsent() > 0 && r.next <= now
}

// fill puts the next request in s.
func (r *run) fill(s *slot, now time.Duration) {
	r.sent++
	s.busy, s.due = true, now
	if !r.load.open() {
		return
	}
	s.due, s.sendable = r.next, max(r.next, r.lastFull)
	if r.phase == cooling && s.due < r.end.at {
		r.owed++
	}
	r.next = r.schedule.advance()
}

func (r *run) full() bool { return len(r.idle) == 0 && len(r.slots) >= r.options.MaxInFlight }

// answer records the outcome of the request in s, which was sent at the time given, and says
// whether s holds another.
func (r *run) answer(s *slot, sent time.Duration, outcome *Outcome) (again bool) {
	var message string
	if outcome.Err != nil {
		message = outcome.Err.Error()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	now := r.now()
	s.busy = false
	r.answered++
	r.lastAnswer = now

	switch {
	case r.phase < cooling:
		r.record(&r.current.sample, s, sent, now, outcome, message)
		if r.options.RequestCount > 0 && r.load.open() {
			r.markDue(now)
		}
		if r.complete(now) {
			r.closeWindow(now)
		}
	case r.phase == cooling && s.due < r.end.at:
		r.record(&r.tail, s, sent, now, outcome, message)
		r.owed--
		r.stopIfCool(now)
	}

	if r.full() {
		r.lastFull = now
	}
	if r.hasWork(now) {
		r.fill(s, now)
	} else {
		r.idle = append(r.idle, s)
	}
	return s.busy
}

func (r *run) record(into *sample, s *slot, sent, now time.Duration, outcome *Outcome, message string) {
	if r.load.open() {
		into.lateness.add(sent-s.sendable, 1)
	}
	if outcome.Err != nil {
		into.failures.add(outcome.Err, message, 1)
		return
	}
	var first time.Duration
	if !outcome.FirstResponse.IsZero() {
		first = outcome.FirstResponse.Sub(r.epoch) - s.due
	}
	into.add(outcome, now-s.due, first, r.options.Limits)
}

func (r *run) markDue(now time.Duration) {
	due, count := r.sent+r.overdue(now), int64(r.options.RequestCount)
	if r.halfDue.due == 0 && 2*due >= count {
		r.halfDue = r.mark(now)
	}
	if r.allDue.due == 0 && due == count {
		r.allDue = r.mark(now)
	}
}

// complete says whether the current window may close.
func (r *run) complete(now time.Duration) bool {
	w, answers := r.current, r.current.answers()
	if r.options.RequestCount > 0 {
		return r.answered == int64(r.options.RequestCount)
	}
	length, least := r.options.Interval, r.options.WindowRequests
	if r.phase == warming {
		length, least = r.options.Warmup, r.options.WarmupRequests
	} else if allowed := r.options.AllowedMisses; allowed > 0 && float64(answers-w.good) > allowed {
		least = 0
	}
	// A closed loop's windows hold whole rounds of its callers. A batch's answers come all at
	// once, and an edge that split them at will would move throughput by a batch.
	if now-w.from.at < length || answers < int64(least) || answers%int64(max(r.load.Concurrency, 1)) != 0 {
		return false
	}
	// Quick refusals do not end the wait for a request that the server has accepted.
	return w.requests > 0 || r.longestWait(now) <= (now-w.from.at)/2
}

func (r *run) longestWait(now time.Duration) (wait time.Duration) {
	for _, s := range r.slots {
		if s.busy {
			wait = max(wait, now-s.due)
		}
	}
	return wait
}

func (r *run) closeWindow(now time.Duration) {
	defer r.signal()
	w := r.current
	w.close(r.mark(now), r.load, r.options.Percentile)
	r.current = &window{from: w.to}
	if r.phase == warming && w.requests > 0 {
		r.phase, r.warmup = measuring, w
		return
	}
	r.windows = append(r.windows, w)
	if w.requests > 0 && len(r.windows) < r.options.MaxTrials &&
		!stable(r.windows, r.options.Stability) && !swamped(r.windows) {
		return
	}
	r.phase, r.end = cooling, w.to
	for _, s := range r.slots {
		if s.busy && s.due < now {
			r.owed++
		}
	}
	r.stopIfCool(now)
}

func (r *run) stopIfCool(now time.Duration) {
	if r.owed == 0 && r.overdue(r.end.at) == 0 {
		r.phase, r.last = stopped, r.mark(now)
		r.signal()
	}
}

func (r *run) signal() {
	select {
	case r.changed <- struct{}{}:
	default:
	}
}
