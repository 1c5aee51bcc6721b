package generator

import (
	"cmp"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"neso/internal/llm"
	"neso/internal/native/llama"
)

// A scheduler decides what each step decodes. It runs on one goroutine.
//
// Sequences are admitted oldest first and preempted youngest first, and any one fits in
// the cache alone, so the oldest always advances. A preempted sequence's slot is an idle one
// like any other: when its turn comes again it recomputes only what was evicted.
type scheduler struct {
	cache             *cache
	maxRunning, chunk int
	intact            func() error
	running, waiting  []*sequence // each oldest first
	arrivals          uint64
	sampler           sampler
	reporter          *reporter
	// answered is set by each token.
	answered bool
	tally    llm.Report
	// broken fails every request, once the file has changed.
	broken error

	// batch is the step in progress, and members the sequence of each of its spans.
	batch   []llama.Span
	members []*sequence
	// longStep has the jobs of a step in progress that is worth interrupting.
	longStep  atomic.Pointer[[]*job]
	interrupt llama.Interrupt
}

func newScheduler(d decoder, o Options) *scheduler {
	return &scheduler{
		cache:      newCache(d, o.CacheTokens, max(2*o.MaxSequences, 16)),
		maxRunning: o.MaxSequences, chunk: o.PrefillChunk, intact: o.Intact, reporter: newReporter(o.Report),
	}
}

func (s *scheduler) add(j *job) {
	if s.broken != nil {
		j.fail(s.broken)
		return
	}
	for _, q := range j.sequences {
		s.arrivals++
		q.order = s.arrivals
		s.waiting = append(s.waiting, q)
	}
}

func insertByAge(list []*sequence, q *sequence) []*sequence {
	i, _ := slices.BinarySearchFunc(list, q, func(a, b *sequence) int { return cmp.Compare(a.order, b.order) })
	return slices.Insert(list, i, q)
}

// suspend takes a running sequence's slot, and queues it again unless it is over.
func (s *scheduler) suspend(q *sequence) {
	s.cache.release(q.slot)
	q.slot = nil
	s.running = slices.DeleteFunc(s.running, func(other *sequence) bool { return other == q })
	if !q.over() {
		s.waiting = insertByAge(s.waiting, q)
	}
}

// sweep suspends the sequences that are over, and those whose readers are behind.
func (s *scheduler) sweep() {
	for i := 0; i < len(s.running); {
		if q := s.running[i]; q.over() || q.job.backedUp() {
			s.suspend(q)
		} else {
			i++
		}
	}
	s.waiting = slices.DeleteFunc(s.waiting, (*sequence).over)
}

// failAll ends every request and frees the cache.
func (s *scheduler) failAll(err error) {
	for _, q := range slices.Concat(s.running, s.waiting) {
		q.job.fail(err)
	}
	s.sweep()
	s.cache.drop()
}

// verify reports whether the model's file is still what was loaded.
func (s *scheduler) verify() error {
	if s.broken == nil {
		if s.broken = s.intact(); s.broken != nil {
			s.failAll(s.broken)
		}
	}
	return s.broken
}

// step decodes one batch and delivers its tokens. It reports whether there was anything to do.
func (s *scheduler) step() bool {
	s.sweep()
	err := s.plan()
	if err == nil && len(s.batch) == 0 {
		return false
	}
	if err == nil {
		err = s.decode()
	}
	switch {
	case s.verify() != nil:
	case errors.Is(err, llama.ErrInterrupted):
		for _, q := range s.members {
			held := q.slot
			s.suspend(q)
			s.cache.rewind(held, len(held.tokens))
		}
	case err != nil:
		s.failAll(err)
	default:
		s.deliver()
	}
	clear(s.members)
	return true
}

func (s *scheduler) decode() error {
	tokens := 0
	for _, span := range s.batch {
		tokens += len(span.Tokens)
	}
	s.cache.makeRoom(tokens)
	s.interrupt.Set(false)
	if tokens > len(s.batch) {
		jobs := make([]*job, len(s.members))
		for i, q := range s.members {
			jobs[i] = q.job
		}
		s.longStep.Store(&jobs)
		defer s.longStep.Store(nil)
		s.interruptIfUnwanted() // for a hang-up since the sweep
	}
	return s.cache.decoder.Decode(s.batch)
}

// interruptIfUnwanted may be called from any goroutine. Should it hit the step after the
// one that it looked at, that step is merely planned again.
func (s *scheduler) interruptIfUnwanted() {
	if jobs := s.longStep.Load(); jobs != nil && !slices.ContainsFunc(*jobs, func(j *job) bool { return !j.ended.Load() }) {
		s.interrupt.Set(true)
	}
}

func (s *scheduler) deliver() {
	now, index := time.Now(), -1
	for i, span := range s.batch {
		q := s.members[i]
		s.cache.extend(q.slot, span.Tokens)
		if index += len(span.Tokens); !span.Output || q.over() {
			continue
		}
		if err := q.advance(&s.sampler, s.cache.decoder.Logits(index)); err != nil {
			q.job.fail(err)
			continue
		}
		s.tally.GeneratedTokens++
		s.answered = true
		if !q.lastToken.IsZero() {
			s.tally.Gaps = append(s.tally.Gaps, now.Sub(q.lastToken))
		} else if q.index == 0 {
			s.tally.FirstTokens = append(s.tally.FirstTokens, now.Sub(q.job.Arrival))
		}
		q.lastToken = now
	}
	s.sweep()
	s.reporter.collect(s, slices.ContainsFunc(s.members, func(q *sequence) bool { return q.finished }))
	// Readers are woken last, so that they do not take a core from the sampling.
	for _, q := range s.members {
		q.job.announce()
	}
}
