package lifecycle

import (
	"slices"

	"neso/internal/backend"
	"neso/internal/llm"
	"neso/internal/observe"
)

// report is the model's Spec.Report. What it does before it serves is not counted.
func (w *weights) report(r llm.Report) {
	if stats := w.stats.Load(); stats != nil {
		stats.RecordLanguage(r)
	}
	r.FirstTokens, r.Gaps = nil, nil
	w.lastReport.Store(&r)
}

// reportResponses is its Spec.ReportResponses, and counts from the same moment.
func (w *weights) reportResponses(responses observe.Responses) {
	if stats := w.stats.Load(); stats != nil {
		stats.RecordResponses(responses)
	}
}

// reportedMemory is nothing while the offer sleeps.
func (m *Manager) reportedMemory(offer *Offer) []observe.MemoryUse {
	m.mu.RLock()
	v := offer.loaded
	m.mu.RUnlock()
	if v != nil {
		if reporter, ok := v.weights.Model.(backend.MemoryReporter); ok {
			return reporter.ReportedMemory()
		}
	}
	return nil
}

// lastReports has one for each of an offer's open models. One that drains may still
// run beside its successor.
func (m *Manager) lastReports(e *model, offer *Offer) (reports []llm.Report) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	for _, v := range slices.AppendSeq(slices.Clone(e.draining), e.versions()) {
		if last := v.weights.lastReport.Load(); last != nil && v.Offer == offer && v.weights.stats.Load() == offer.Stats {
			reports = append(reports, *last)
		}
	}
	return reports
}
