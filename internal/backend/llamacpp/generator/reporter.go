package generator

import (
	"sync"
	"time"

	"neso/internal/llm"
)

const (
	reportInterval = 250 * time.Millisecond
	// maxTimings bounds what waits for a receiver that is stuck.
	maxTimings = 1 << 16
)

// A reporter carries the scheduler's tally to a receiver, which never holds up a step.
type reporter struct {
	// These belong to the loop.
	last  time.Time
	state [4]int

	mu         sync.Mutex // guards pending
	pending    *llm.Report
	delivering sync.Mutex // held while receive runs
	receive    func(llm.Report)
	news, done chan struct{}
}

func newReporter(receive func(llm.Report)) *reporter {
	r := &reporter{receive: receive, news: make(chan struct{}, 1), done: make(chan struct{})}
	go func() {
		defer close(r.done)
		for range r.news {
			r.flush()
		}
	}()
	return r
}

// flush returns once the receiver has had all that was collected.
func (r *reporter) flush() {
	r.delivering.Lock()
	defer r.delivering.Unlock()
	r.mu.Lock()
	report := r.pending
	r.pending = nil
	r.mu.Unlock()
	if report != nil {
		r.receive(*report)
	}
}

// collect takes the tally if there is news, and either it is time or some work has ended.
func (r *reporter) collect(s *scheduler, ended bool) {
	if !ended && time.Since(r.last) < reportInterval {
		return
	}
	t, state := &s.tally, [4]int{len(s.running), len(s.waiting), s.cache.live, s.cache.size}
	if state == r.state && t.PromptTokens+t.GeneratedTokens == 0 {
		return
	}
	if r.state, r.last = state, time.Now(); ended {
		r.last = time.Time{} // the next request is reported at its first step
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	if r.pending == nil {
		r.pending = new(llm.Report)
	}
	p := r.pending
	p.PromptTokens += t.PromptTokens
	p.CachedTokens += t.CachedTokens
	p.GeneratedTokens += t.GeneratedTokens
	if len(p.FirstTokens)+len(p.Gaps) < maxTimings {
		p.FirstTokens, p.Gaps = append(p.FirstTokens, t.FirstTokens...), append(p.Gaps, t.Gaps...)
	}
	p.Running, p.Waiting = len(s.running), len(s.waiting)
	p.CacheUsed, p.CacheSize, p.CacheLimit = s.cache.live, s.cache.size, s.cache.limit
	*t = llm.Report{FirstTokens: t.FirstTokens[:0], Gaps: t.Gaps[:0]}
	signal(r.news)
}

// close returns after the last report.
func (r *reporter) close() {
	close(r.news)
	<-r.done
}
