package dynamic

import (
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

// A target replaces the policy and the triage of a model that has neso.latency_target.
// It is under the scheduler's lock.
type target struct {
	outlook
	instances     []instanceUse
	strainedUntil time.Duration
	flushed       bool
	unreached     int // executions in a row that left the target out of reach
	warned        bool
	shed          []*entry // by takeTimely, for advance to hand on
}

type instanceUse struct {
	freeAt time.Duration // as estimated
	warm   bool          // it has run once, which is often slow and so is not measured
}

func newTarget(latency time.Duration, maxRows, instances int) *target {
	latency = min(latency, never/(4*strainMemory))
	return &target{
		outlook:   outlook{target: latency, maxRows: maxRows, others: make([]time.Duration, 0, instances)},
		instances: make([]instanceUse, instances),
	}
}

// admit shortens a request's timeout to when even a batch of one row would be late.
func (t *target) admit(a *admission) {
	if longest := max(t.slack(1), 1); a.timeout == 0 || longest < a.timeout {
		a.timeout, a.sheds = longest, true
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
func (s *Scheduler) takeTimely(instance int, now time.Duration) job {
	t := s.target
	for s.queue.len() > 0 {
		s.survey(instance, now)
		p := t.decide()
		if t.unreached%probeEvery == 1 && p.run > 1 {
			p.run = 1
		}
		for _, e := range s.scanned[:p.shed] {
			s.queue.remove(e)
			e.sheds = true
			t.shed = append(t.shed, e)
		}
		j := s.takeScanned(p.shed, p.run)
		if s.heldUntil = never; p.wait > 0 {
			s.heldUntil = now + p.wait
			break
		}
		if p.run > 0 {
			t.instances[instance].freeAt = now + t.cost.mean(j.rows())
			return j
		}
	}
	return job{}
}

// survey lifts requests into s.scanned, and brings the outlook up to date. It keeps to
// one priority level, so that no request is shed in favour of a less urgent one.
func (s *Scheduler) survey(instance int, now time.Duration) {
	t := s.target
	s.scanned, t.queue, t.others = s.scanned[:0], t.queue[:0], t.others[:0]
	t.more, t.closed, t.strained = false, t.flushed, now < t.strainedUntil
	var passed []*entry // of other length buckets
	passes := 0
	if s.matcher.Bucketed() && s.order == nil {
		passes = 4 * surveyed * t.maxRows
	}
	for head, rows := s.queue.first(), 0; s.queue.len() > 0; s.queue.lift() {
		e := s.queue.first()
		if e != head && (e.level != head.level || !s.matcher.Compatible(head.request, e.request)) {
			if t.closed = true; e.level != head.level || len(passed) >= passes {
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

func (j job) rows() (rows int) {
	for e := j.first; e != nil; e = e.next {
		rows += e.rows
	}
	return rows
}

// measure learns from an execution that has just returned.
func (s *Scheduler) measure(j job, took time.Duration) {
	s.mu.Lock()
	t := s.target
	use := &t.instances[j.instance]
	if use.warm {
		t.cost.observe(j.rows(), took)
	}
	*use = instanceUse{warm: true}
	if t.unreached++; t.reachable() {
		t.unreached = 0
	}
	warn := !t.warned && t.unreached > changed
	t.warned = t.warned || warn
	s.mu.Unlock()
	if warn {
		slog.Warn("neso.latency_target is shorter than one execution, so requests are answered late; raise it, or make the model faster",
			"model", s.name, "target", t.target, "execution", took)
	}
}
