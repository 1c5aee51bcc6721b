package dynamic

import (
	"cmp"
	"log/slog"
	"time"
)

const (
	// surveyed is how many full batches of the queue a plan reads.
	surveyed = 4
	// strainMemory is for how many targets' time a shed request makes batches wait.
	strainMemory = 100
	// While the target seems out of reach, one batch in probeEvery is a single request,
	// since larger ones cannot show what that takes.
	probeEvery = 16
)

// A target replaces the policy of a model that has neso.latency_target.
// It is under the scheduler's lock.
type target struct {
	outlook
	estimates     []estimate // by length bucket
	instances     []instanceUse
	strainedUntil time.Duration
	flushed       bool
	warned        bool
	shed          []*entry // by takeTimely, for advance to hand on
}

type estimate struct {
	cost
	unreached int // executions in a row that left the target out of reach
}

type instanceUse struct {
	freeAt time.Duration // as estimated
	warm   bool          // it has run once, which is often slow and so is not measured
}

func newTarget(latency time.Duration, maxRows, instances, buckets int) *target {
	latency = min(latency, never/(4*strainMemory))
	return &target{
		outlook:   outlook{target: latency, maxRows: maxRows, others: make([]time.Duration, 0, instances)},
		estimates: make([]estimate, buckets),
		instances: make([]instanceUse, instances),
	}
}

// admit shortens a request's timeout to when even a batch of one row would be late.
func (t *target) admit(e *entry) {
	t.cost = t.estimates[e.bucket].cost
	if longest := max(t.slack(1), 1); e.timeout == 0 || longest < e.timeout {
		e.timeout, e.sheds = longest, true
	}
}

// strain notes the requests that were shed, among those that left the queue unserved.
func (t *target) strain(lost []*entry, now time.Duration) {
	for _, e := range lost {
		if e.sheds {
			t.strainedUntil = now + strainMemory*t.target
		}
	}
}

// takeTimely is takeBatch under a target. It may also empty the queue by shedding.
//
// It plans for one rank at a time, so that no request is shed in favour of a less urgent
// one. Lower ranks fill the room that is left: a trickle of urgent requests in batches
// of their own would take all of a model's time.
func (s *Scheduler) takeTimely(instance int, now time.Duration) (j job) {
	t := s.target
	s.heldUntil, t.taken = never, waiter{}
	s.sortOut(now)
	for s.queue.len() > 0 {
		lead := cmp.Or(j.first, s.queue.first())
		if s.survey(lead, instance, now); len(t.queue) == 0 {
			break
		}
		p, last := t.decide(), s.scanned[0].rank()
		probing := t.estimates[lead.bucket].unreached%probeEvery == 1
		if probing {
			p.run = min(p.run, 1)
		}
		for _, e := range s.scanned[:p.shed] {
			s.queue.remove(e)
			e.sheds = true
			t.shed = append(t.shed, e)
		}
		for _, w := range t.queue[p.shed:][:p.run] {
			t.taken = waiter{rows: t.taken.rows + w.rows, waited: max(t.taken.waited, w.waited)}
		}
		j.extend(s.takeScanned(p.shed, p.run))
		if p.wait > 0 {
			s.heldUntil = now + p.wait
		}
		lowerNext := s.queue.len() > 0 && s.queue.first().rank() != last
		if p.shed+p.run == 0 || p.run > 0 && (probing || !lowerNext) {
			break
		}
	}
	if j.first != nil {
		t.instances[instance].freeAt = now + t.cost.mean(t.taken.rows)
	}
	return j
}

// survey lifts into s.scanned the requests of the first rank that could share
// a batch with lead, and brings the outlook up to date.
func (s *Scheduler) survey(lead *entry, instance int, now time.Duration) {
	t := s.target
	s.scanned, t.queue, t.others = s.scanned[:0], t.queue[:0], t.others[:0]
	t.cost = t.estimates[lead.bucket].cost
	t.more, t.closed, t.strained = false, t.flushed, now < t.strainedUntil
	t.expiry = s.queue.nextExpiry() - now
	var passed []*entry // of other length buckets
	passes := 0
	if s.matcher.Bucketed() && s.order == nil {
		passes = 4 * surveyed * t.maxRows
	}
	for first, rows := s.queue.first().rank(), 0; s.queue.len() > 0; s.queue.lift() {
		e := s.queue.first()
		if e.rank() != first || e != lead && !s.matcher.Compatible(lead.request, e.request) {
			if t.closed = true; e.rank() != first || len(passed) >= passes {
				break
			}
			passed = append(passed, e)
			continue
		}
		if t.more = rows >= surveyed*t.maxRows; t.more {
			break
		}
		s.scanned, t.queue = append(s.scanned, e), append(t.queue, waiter{rows: e.rows, waited: now - e.arrived})
		rows += e.rows
	}
	for _, e := range passed {
		s.queue.restore(e)
	}
	for i, use := range t.instances {
		if i != instance {
			t.others = append(t.others, max(use.freeAt-now, 0))
		}
	}
}

// measure learns from an execution that has just returned, unless all of it failed:
// one that was refused or cancelled ends early, and says nothing of the next.
func (s *Scheduler) measure(j job, took time.Duration) {
	rows, failed := 0, true
	for e := j.first; e != nil; e = e.next {
		rows, failed = rows+e.rows, failed && e.failed.Load()
	}
	s.mu.Lock()
	t := s.target
	use, estimate := &t.instances[j.instance], &t.estimates[j.first.bucket]
	if use.warm && !failed {
		estimate.observe(rows, took)
		t.cost = estimate.cost
		if estimate.unreached++; t.reachable() {
			estimate.unreached = 0
		}
	}
	*use = instanceUse{warm: use.warm || !failed}
	warn := !t.warned && estimate.unreached > changed
	t.warned = t.warned || warn
	s.mu.Unlock()
	if warn {
		slog.Warn("neso.latency_target is shorter than one execution, so requests are answered late; raise it, or make the model faster",
			"model", s.name, "target", t.target, "execution", took)
	}
}
