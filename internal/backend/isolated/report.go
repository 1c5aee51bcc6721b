package isolated

import (
	"sync"
	"sync/atomic"
	"time"

	"neso/internal/backend"
	"neso/internal/llm"
	"neso/internal/worker"
)

// reportDelay gathers a busy model's reports, so that the server is not woken for each token's.
const reportDelay = 100 * time.Millisecond

// A reporter tells the server of a language model's work and memory.
type reporter struct {
	link  *worker.Link
	model atomic.Pointer[backend.Model] // nil until it is open, and for any other kind

	mu      sync.Mutex // never held while the model is called
	pending *llm.Report

	sending sync.Mutex // keeps the reports in order
	sent    backend.Memory
}

// add is the model's Spec.Report. It never calls the model, which may hold a lock.
func (r *reporter) add(report llm.Report) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var earlier llm.Report
	if r.pending != nil {
		earlier = *r.pending
	}
	if report.Running+report.Waiting == 0 {
		go r.flush()
	} else if r.pending == nil {
		time.AfterFunc(reportDelay, r.flush)
	}
	report.PromptTokens += earlier.PromptTokens
	report.CachedTokens += earlier.CachedTokens
	report.GeneratedTokens += earlier.GeneratedTokens
	report.FirstTokens = append(earlier.FirstTokens, report.FirstTokens...)
	report.Gaps = append(earlier.Gaps, report.Gaps...)
	r.pending = &report
}

func (r *reporter) follow(model backend.Model) {
	r.model.Store(&model)
	r.flush()
}

// flush sends whatever is news.
func (r *reporter) flush() {
	model := r.model.Load()
	if model == nil {
		return
	}
	r.sending.Lock()
	defer r.sending.Unlock()
	r.mu.Lock()
	work := r.pending
	r.pending = nil
	r.mu.Unlock()
	if memory := (*model).Memory(); work != nil || memory != r.sent {
		_ = r.link.Notify(reportMethod, reportArgs{work, memory}) // its fields all encode
		r.sent = memory
	}
}
