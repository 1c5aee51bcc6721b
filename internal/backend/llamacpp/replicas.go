package llamacpp

import (
	"cmp"
	"errors"
	"slices"
	"sync"

	"neso/internal/backend/llamacpp/generator"
	"neso/internal/llm"
)

// replicas are a model's copies: one, or one for each set of cards. Any instance feeds any of
// them, since an instance is always free and so tells the scheduler nothing of their load.
type replicas struct {
	all []*replica

	mu sync.Mutex // guards each one's requests
	// reporting guards each one's state, and keeps reports in order.
	reporting sync.Mutex
}

type replica struct {
	*generator.Generator
	requests int
	state    llm.Report
}

// take returns the copy with the fewest requests, which has one more until done.
func (rs *replicas) take() (g *generator.Generator, done func()) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	least := slices.MinFunc(rs.all, func(a, b *replica) int { return cmp.Compare(a.requests, b.requests) })
	least.requests++
	return least.Generator, func() {
		rs.mu.Lock()
		defer rs.mu.Unlock()
		least.requests--
	}
}

// reporter returns r's way to report, which puts the state of all copies in place of its own.
func (rs *replicas) reporter(r *replica, report func(llm.Report)) func(llm.Report) {
	if len(rs.all) == 1 || report == nil {
		return report
	}
	return func(work llm.Report) {
		rs.reporting.Lock()
		defer rs.reporting.Unlock()
		r.state = llm.Report{Running: work.Running, Waiting: work.Waiting, CacheUsed: work.CacheUsed, CacheSize: work.CacheSize, CacheLimit: work.CacheLimit}
		for _, other := range rs.all {
			if other != r {
				work.Running += other.state.Running
				work.Waiting += other.state.Waiting
				work.CacheUsed += other.state.CacheUsed
				work.CacheSize += other.state.CacheSize
				work.CacheLimit += other.state.CacheLimit
			}
		}
		report(work)
	}
}

// each takes the open copies in turn, and never two at once: one that gives up its pages
// must not do so while another unmaps.
func (rs *replicas) each(step func(*generator.Generator) error) (err error) {
	for _, r := range rs.all {
		if r.Generator != nil {
			err = errors.Join(err, step(r.Generator))
		}
	}
	return err
}
