// Package sequence is the scheduler for models that keep state between requests.
// A sequence owns a slot on one instance, and its requests run there in order,
// one at a time, with the control inputs and the state that the model asks for.
//
// A scheduler has no goroutine of its own. Whoever changes its state works out
// under the lock what follows, and does it after unlocking.
package sequence

import (
	"container/list"
	"context"
	"log/slog"
	"math"
	"slices"
	"sync"
	"time"

	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/sched"
	"neso/internal/sched/batcher"
)

// Options say what a scheduler feeds.
type Options struct {
	// Config is complete and valid.
	Config *pb.ModelConfig
	// Dir is the model's folder, which has initial_state.
	Dir       string
	Instances []sched.Executor
	Gate      sched.Gate
	Limiter   sched.Limiter // may be nil
	// Hold keeps the version loaded, through swaps and evictions, until release is
	// called. Each live sequence holds it. It may be called only during Submit, and
	// neither it nor release takes a lock.
	Hold func() (release func())
	// Started, if set, is told of each sequence that a request starts, during its
	// Submit and under no lock.
	Started func(id any)
	Log     *slog.Logger
}

// A Scheduler implements sched.Scheduler, sched.Stateful and sched.Unevictable.
type Scheduler struct {
	model     string // quoted, for messages
	feed      *Feed
	matcher   batcher.Matcher
	gate      sched.Gate
	limiter   sched.Limiter
	onRoom    func() // made once, as it is passed with every batch
	hold      func() (release func())
	started   func(id any)
	log       *slog.Logger
	slots     int // on each instance
	fixedRows bool
	maxIdle   time.Duration
	iterative bool
	decoupled bool
	// overlaps lets a sequence go on once Execute has returned, with no final
	// response yet: a decoupled model may keep one request open to answer the next.
	overlaps  bool
	epoch     time.Time // times are durations since this
	executing sync.WaitGroup

	mu       sync.Mutex // guards the rest; never held while a model or a sink runs
	strategy strategy
	lanes    []*lane
	// The lanes that are not executing, longest so first: when the gate admits only
	// some, they take turns.
	resting []*lane
	latest  map[any]*sequence // by ID
	backlog list.List         // of *sequence, first come first
	idle    list.List         // of *sequence, longest idle first
	pending int
	ownID   uint64 // the last that the scheduler made up
	alarm   batcher.Alarm
	closed  bool
}

var (
	_ sched.Scheduler   = (*Scheduler)(nil)
	_ sched.Stateful    = (*Scheduler)(nil)
	_ sched.Unevictable = (*Scheduler)(nil)
)

// New returns a scheduler, or fails if an initial state cannot be read.
func New(opts Options) (*Scheduler, error) {
	feed, err := NewFeed(opts.Config, opts.Dir)
	if err != nil {
		return nil, err
	}
	batching := opts.Config.GetSequenceBatching()
	s := &Scheduler{
		model:     feed.model,
		feed:      feed,
		matcher:   batcher.NewMatcher(opts.Config),
		gate:      opts.Gate,
		limiter:   opts.Limiter,
		hold:      opts.Hold,
		started:   opts.Started,
		log:       opts.Log,
		fixedRows: batching.GetOldest() == nil,
		maxIdle:   infer.Microseconds(batching.GetMaxSequenceIdleMicroseconds()),
		iterative: batching.GetIterativeSequence(),
		decoupled: opts.Config.GetModelTransactionPolicy().GetDecoupled(),
		epoch:     time.Now(),
		latest:    map[any]*sequence{},
	}
	s.overlaps = s.decoupled && !s.iterative && len(feed.states) == 0
	s.strategy, s.slots = newStrategy(opts.Config, s.compatible)
	for i, instance := range opts.Instances {
		l := &lane{instance: instance, position: i}
		if batching.GetOldest().GetPreserveOrdering() {
			l.order = batcher.NewOrder()
		}
		s.lanes = append(s.lanes, l)
	}
	s.resting = slices.Clone(s.lanes)
	s.alarm = batcher.NewAlarm(s.onAlarm)
	s.onRoom = func() {
		s.mu.Lock()
		s.serve(s.settle(anyJob))
	}
	return s, nil
}

// Submit implements sched.Scheduler.
func (s *Scheduler) Submit(r *infer.Request) error {
	if err := s.check(r); err != nil {
		return err
	}
	e := &entry{scheduler: s, request: r, fed: *r}
	var keep func() bool
	if r.Blocking {
		keep = func() bool { return e.stage == running }
	}

	s.mu.Lock()
	e.arrived = s.now()
	s.endForgotten()
	restarted, err := s.admit(e)
	if err != nil {
		s.settle(nil)
		return err
	}
	id, starts := e.sequence.id, r.Sequence.Start
	if s.overlaps {
		e.watch()
	}
	own := s.advance(e.arrived, keep)
	if e.stage == queued && !s.overlaps {
		e.watch()
	}
	s.mu.Unlock()

	if starts && s.started != nil {
		s.started(id)
	}
	if restarted {
		s.log.Warn("a sequence started again before it had ended; check that no two clients share its ID", "sequence", describe(id))
	}
	if own.lane != nil {
		s.execute(own)
		// The submitter has an answer to deliver, so later batches run elsewhere.
		s.mu.Lock()
		s.rest(own)
		s.settle(nil)
	}
	return nil
}

func (s *Scheduler) check(r *infer.Request) error {
	switch {
	case r.Rows != 1:
		return s.errRows(r.Rows)
	case r.Sequence.ID != nil:
		return s.feed.checkID(r.Sequence.ID)
	case s.iterative:
		return nil
	default:
		return s.errNoID()
	}
}

// admit queues e in its sequence. The lock must be held.
func (s *Scheduler) admit(e *entry) (restarted bool, err error) {
	r, place := e.request, &e.fed.Sequence
	q := s.latest[place.ID]
	open := q != nil && q.open
	switch {
	case s.closed:
		return false, batcher.Closed(s.model)
	case r.Context.Err() != nil:
		if open {
			s.end(q, e.arrived)
		}
		return false, batcher.Abandoned(r.Context, s.model)
	case place.ID == nil:
		*place = infer.Sequence{ID: s.unusedID(), Start: true}
		q = s.start(place.ID, e.arrived)
	case place.Start:
		q = s.start(place.ID, e.arrived)
	case !open:
		return false, s.errNotStarted(place.ID)
	}

	e.sequence, q.queue = q, append(q.queue, e)
	q.open = r.Sequence.ID != nil && !place.End
	s.pending++
	if earlier := q.earlier; earlier != nil {
		s.review(earlier, e.arrived) // if it was idle, it gives way now
	}
	s.review(q, e.arrived)
	if q.lane == nil && r.Timeout > 0 {
		s.limitWait(q, e.arrived, r.Timeout)
	}
	return open && place.Start, nil
}

// unusedID returns an ID that fits a CORRID control of any type.
func (s *Scheduler) unusedID() any {
	for {
		s.ownID = s.ownID%math.MaxInt32 + 1
		if id := s.feed.ID(s.ownID); s.latest[id] == nil {
			return id
		}
	}
}

// Has implements sched.Stateful.
func (s *Scheduler) Has(id any) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	q := s.latest[id]
	return q != nil && q.open
}

// Live reports whether any sequence has started and not finished.
func (s *Scheduler) Live() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.latest) > 0
}

// End implements sched.Stateful.
func (s *Scheduler) End(id any) {
	s.mu.Lock()
	if q := s.latest[id]; q != nil {
		s.end(q, s.now())
	}
	s.settle(nil)
}

// Pending implements sched.Scheduler.
func (s *Scheduler) Pending() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.pending
}

// Flush implements sched.Scheduler.
func (s *Scheduler) Flush() {
	s.mu.Lock()
	s.strategy.Flush()
	s.settle(nil)
}

// Close implements sched.Scheduler.
func (s *Scheduler) Close() {
	s.mu.Lock()
	s.closed = true
	var all []*sequence
	for _, q := range s.latest {
		for ; q != nil; q = q.earlier {
			all = append(all, q)
		}
	}
	var dropped []*entry
	for _, q := range all {
		dropped = append(dropped, s.cut(q, 0)...)
	}
	s.settle(nil)
	for _, e := range dropped {
		e.reject(batcher.Closed(s.model))
	}
	s.executing.Wait()
}

func (s *Scheduler) now() time.Duration { return time.Since(s.epoch) }

func (s *Scheduler) onAlarm() {
	s.mu.Lock()
	s.alarm.Stop()
	s.serve(s.settle(anyJob))
}

// abandon ends the sequence of a cancelled request. The requests before it still
// run, and those after it fail, as they would meet the wrong state.
func (s *Scheduler) abandon(ctx context.Context, e *entry) {
	s.mu.Lock()
	if e.stage == dropped {
		s.mu.Unlock()
		return
	}
	q := e.sequence
	failed := s.cut(q, max(slices.Index(q.queue, e), 0))
	s.settle(nil)
	for _, other := range failed {
		if other == e {
			other.reject(batcher.Abandoned(ctx, s.model))
		} else {
			other.reject(s.errCutShort(q.id))
		}
	}
}
