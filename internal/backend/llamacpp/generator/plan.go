package generator

import (
	"slices"

	"neso/internal/native/llama"
)

const (
	// headroom is the cells that an arrival must leave for each running sequence, lest it be
	// preempted at once.
	headroom = 8
	// worthWaiting is the tokens that a sequence must stand to share to wait a step for them.
	worthWaiting = 16
)

// demand is the cells that running sequences will hold once their known tokens are decoded.
func (s *scheduler) demand() int {
	cells := s.cache.live
	for _, q := range s.running {
		cells += len(q.pending())
	}
	return cells
}

// plan fills the batch: a token for each stream, and then prompts in order of arrival.
func (s *scheduler) plan() error {
	s.batch, s.members = s.batch[:0], s.members[:0]
	for s.demand() > s.cache.limit {
		s.suspend(s.running[len(s.running)-1])
	}
	if len(s.running) > 0 {
		if err := s.cache.grow(s.demand(), 0); err != nil {
			return err
		}
	}
	budget := fullBatch
	for _, q := range s.running {
		if q.streaming() {
			s.schedule(q, 1)
		}
	}
	if len(s.batch) > 0 {
		budget = min(fullBatch-len(s.batch), s.chunk)
	}
	for _, q := range s.running {
		if !q.streaming() && budget > 0 {
			budget -= s.schedule(q, budget)
		}
	}
	for i := 0; i < len(s.waiting) && budget > 0 && len(s.running) < s.maxRunning; {
		q := s.waiting[i]
		if q.job.backedUp() {
			i++
			continue
		}
		if admitted, err := s.admit(q); !admitted {
			return err
		}
		s.waiting = slices.Delete(s.waiting, i, i+1)
		budget -= s.schedule(q, budget)
	}
	return nil
}

func (s *scheduler) schedule(q *sequence, budget int) int {
	pending := q.pending()
	n := min(budget, len(pending))
	s.batch = append(s.batch, llama.Span{Sequence: q.slot.id, Start: len(q.slot.tokens), Tokens: pending[:n], Output: n == len(pending)})
	s.members = append(s.members, q)
	return n
}

// admit gives a sequence a slot, unless it should wait.
func (s *scheduler) admit(q *sequence) (bool, error) {
	reusable := q.tokens[:len(q.tokens)-1] // the last is decoded for its logits
	source, reused := s.cache.longestPrefix(reusable)
	if !q.waited && slices.ContainsFunc(s.members, func(other *sequence) bool {
		return commonPrefix(other.tokens, reusable) >= reused+worthWaiting
	}) {
		q.waited = true // only once, since a recurrent model may turn out unable to share
		return false, nil
	}
	demand := s.demand() + idleAmong(source, reused) + len(q.tokens) - reused
	if demand+headroom*len(s.running) > s.cache.limit {
		return false, nil
	}
	chosen := s.cache.choose(source, reused)
	if err := s.cache.grow(demand, chosen.id); err != nil {
		return false, err
	}
	s.cache.acquire(chosen, source, reused)
	q.slot, s.running = chosen, insertByAge(s.running, q)
	if q.job.begin(reused) {
		s.tally.PromptTokens += int64(len(q.tokens))
		s.tally.CachedTokens += int64(reused)
	}
	return true, nil
}
