// Package dynamic is the scheduler for stateless models. It queues requests and
// hands them to free instances: in batches if the model has dynamic_batching,
// and otherwise one at a time.
//
// A scheduler has no goroutine of its own. Whoever changes its state (a
// submitter, an instance that has finished, the alarm, a cancellation) works out
// under the lock what follows, and does it after unlocking.
package dynamic

import (
	"context"
	"runtime"
	"sync"
	"time"

	"neso/internal/config"
	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/sched"
	"neso/internal/sched/batcher"
)

// A Scheduler implements sched.Scheduler.
type Scheduler struct {
	name      string
	model     string // quoted, for messages
	batching  *pb.ModelDynamicBatching
	matcher   batcher.Matcher
	instances []sched.Executor
	gate      sched.Gate
	limiter   sched.Limiter  // nil if there is none
	onRoom    func()         // made once, as it is passed with every batch
	order     *batcher.Order // nil without preserve_ordering
	epoch     time.Time      // times are durations since this
	executing sync.WaitGroup
	boarding  boarding

	mu     sync.Mutex // guards the rest; never held while a model or a sink runs
	policy batcher.Policy
	queue  queue
	triage triage
	target *target // nil without a latency target; the pointer never changes
	// Longest idle first. Instances that answer after Execute returns are always
	// idle, and would not share the load in any other order.
	idle []int
	// While an instance is kept idle for a fuller batch, heldUntil is no later than
	// the end of the delay, and all queued requests are compatible, or else the model has
	// length buckets. Otherwise it is never.
	heldUntil time.Duration
	alarm     batcher.Alarm
	closed    bool

	scanned     []*entry // scratch for takeBatch
	scannedRows []int
}

var _ sched.Scheduler = (*Scheduler)(nil)

// New returns a scheduler for a complete and valid configuration. limiter may be nil.
func New(cfg *pb.ModelConfig, instances []sched.Executor, gate sched.Gate, limiter sched.Limiter) *Scheduler {
	s := &Scheduler{
		name:      cfg.GetName(),
		model:     infer.Quote(cfg.GetName()),
		batching:  cfg.GetDynamicBatching(),
		matcher:   batcher.NewMatcher(cfg),
		instances: instances,
		gate:      gate,
		limiter:   limiter,
		epoch:     time.Now(),
		policy:    newPolicy(cfg),
		heldUntil: never,
	}
	for i := range instances {
		s.idle = append(s.idle, i)
	}
	s.alarm = batcher.NewAlarm(s.onAlarm)
	s.onRoom = func() {
		s.mu.Lock()
		s.serve(s.settle(anyJob))
	}
	if s.batching.GetPreserveOrdering() {
		s.order = batcher.NewOrder()
	}
	if latency := config.OwnSettings(cfg).LatencyTarget; latency > 0 {
		maxRows := 1
		if s.batching != nil {
			maxRows = max(int(cfg.GetMaxBatchSize()), 1)
		}
		s.target = newTarget(latency, maxRows, len(instances), s.matcher.Buckets())
	} else if s.policy.Smallest() > 1 && s.batching.GetMaxQueueDelayMicroseconds() == 0 {
		s.boarding.yield = runtime.Gosched
	}
	return s
}

// Submit implements sched.Scheduler.
func (s *Scheduler) Submit(r *infer.Request) error {
	if r.Context.Err() != nil {
		return batcher.Abandoned(r.Context, s.model)
	}
	e := &entry{request: r, sink: r.Sink, admission: admit(s.batching, r.Priority, r.Timeout), rows: max(r.Rows, 1)}
	var keep func() bool
	if r.Blocking {
		keep = func() bool { return !e.queued }
	}

	s.mu.Lock()
	switch {
	case s.closed:
		s.mu.Unlock()
		return batcher.Closed(s.model)
	case s.queue.full(e.admission):
		s.mu.Unlock()
		return s.errFull(e.admission)
	}
	if s.heldUntil != never && !s.matcher.Compatible(s.queue.first().request, r) {
		s.heldUntil = never
	}
	if s.target != nil {
		e.bucket = s.matcher.Bucket(r)
		s.target.admit(e)
	}
	r.Sink = e
	e.arrived = s.now()
	now, opens := e.arrived, s.board(e)
	s.queue.add(e)
	if opens {
		s.awaitBoarding()
		if now = s.now(); !e.queued {
			keep = nil // a later arrival has taken it along
		}
	}
	own, expired := s.advance(now, keep)
	if e.queued && r.Context.Done() != nil {
		e.queuedIn = s
		e.unwatch = context.AfterFunc(r.Context, func() { s.onCancel(e) })
	}
	s.mu.Unlock()

	s.reject(expired)
	if own.first != nil {
		s.execute(own)
		// The submitter has an answer to deliver, so later batches run elsewhere.
		s.mu.Lock()
		s.idle = append(s.idle, own.instance)
		s.settle(nil)
	}
	return nil
}

// Pending implements sched.Scheduler.
func (s *Scheduler) Pending() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.queue.len()
}

// Flush implements sched.Scheduler.
func (s *Scheduler) Flush() {
	s.mu.Lock()
	s.policy.Flush()
	if s.target != nil {
		s.target.flushed = true
	}
	s.heldUntil = never
	s.settle(nil)
}

// Close implements sched.Scheduler.
func (s *Scheduler) Close() {
	s.mu.Lock()
	s.closed = true
	var queued []*entry
	for s.queue.len() > 0 {
		e := s.queue.first()
		s.queue.remove(e)
		queued = append(queued, e)
	}
	s.settle(nil)
	for _, e := range queued {
		e.fail(batcher.Closed(s.model))
	}
	s.executing.Wait()
}

func (s *Scheduler) now() time.Duration { return time.Since(s.epoch) }

func (s *Scheduler) onAlarm() {
	s.mu.Lock()
	s.alarm.Stop()
	s.serve(s.settle(anyJob))
}

func (s *Scheduler) onCancel(e *entry) {
	s.mu.Lock()
	if !e.queued {
		// It left the queue as its context ended, and may be answered and reused by now.
		s.mu.Unlock()
		return
	}
	s.queue.remove(e)
	own := s.settle(anyJob)
	e.fail(batcher.Abandoned(e.request.Context, s.model))
	s.serve(own)
}
