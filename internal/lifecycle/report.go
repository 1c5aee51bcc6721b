package lifecycle

import (
	"slices"
	"time"

	"neso/internal/backend"
	"neso/internal/config"
	"neso/internal/gpu"
	"neso/internal/llm"
	"neso/internal/observe"
)

// track gives a new offer its statistics, which ask about whichever version it has at the time.
func (m *Manager) track(e *model, v *Version, took time.Duration, cached bool) {
	offer := v.Offer
	tracked := observe.Model{
		Name: e.id.name, Namespace: e.id.namespace, Version: v.Number, Config: v.Config, LoadTime: took, Cached: cached,
		Pending: func() int { return m.pending(offer) },
	}
	if v.weights.Describe().Language != nil {
		tracked.LastReports = func() []llm.Report { return m.lastReports(e, offer) }
	}
	if config.GPUWishOf(v.Config) != config.NoGPU {
		tracked.GPUMemory = func() map[int]int64 { return m.gpuMemory(offer) }
	}
	if _, reports := v.weights.Model.(backend.MemoryReporter); reports {
		tracked.ReportedMemory = func() []observe.MemoryUse { return m.reportedMemory(offer) }
	}
	offer.Stats = m.opts.Metrics.Track(tracked)
}

// loadedVersion returns nil while the offer sleeps.
func (m *Manager) loadedVersion(offer *Offer) *Version {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return offer.loaded
}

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
	if v := m.loadedVersion(offer); v != nil {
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

func (m *Manager) pending(offer *Offer) int {
	v := m.loadedVersion(offer)
	if v == nil {
		return 0
	}
	return v.Scheduler.Pending()
}

// gpuMemory is what the processes of an offer's instances hold, by card.
func (m *Manager) gpuMemory(offer *Offer) map[int]int64 {
	v := m.loadedVersion(offer)
	if v == nil {
		return nil
	}
	var pids []int
	for _, instance := range v.Instances {
		if remote, ok := instance.(backend.Remote); ok {
			pids = append(pids, remote.Pid())
		}
	}
	return gpu.MemoryOf(pids)
}
