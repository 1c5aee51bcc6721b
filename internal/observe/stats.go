// Package observe keeps what operators watch: per-model statistics, the
// Prometheus metrics drawn from them, and the log.
package observe

import (
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"neso/internal/infer"
	"neso/internal/llm"
	"neso/internal/pb"
)

// A Model identifies one loaded version.
type Model struct {
	Name, Namespace string
	Version         int64
	Config          *pb.ModelConfig
	LoadTime        time.Duration
	// Cached says that the response cache stands in front of it.
	Cached bool
	// Pending, if set, counts the queued requests. A scrape calls it with no lock
	// held, and one that has already begun may do so just after Close.
	Pending func() int
	// LastReports is set for a language model, and is called likewise. It returns the
	// latest of each copy that is open, and so none while the version sleeps.
	LastReports func() []llm.Report
	// GPUMemory, if set, returns the bytes on each card. Snapshot calls it likewise.
	GPUMemory func() map[int]int64
	// ReportedMemory, if set, returns the model's own account, and is called likewise.
	ReportedMemory func() []MemoryUse
}

// ModelStats counts the requests of one loaded version.
type ModelStats struct {
	model   Model
	metrics *Metrics
	series  *series
	// latencies have locks of their own.
	latencies latencies

	mu            sync.Mutex // also guards Counted in the batches that Record sees
	totals        totals
	lastInference time.Time
	bySize        map[int]executions

	// There may be thousands, and no request is to wait while they are read.
	responsesMu sync.Mutex
	responses   Responses
}

// executions sums the batches of one size.
type executions struct {
	count  uint64
	phases phases
}

// Record counts a validated request, once, just before its final response goes on
// to the caller or when the scheduler refuses it. It allocates only for the first
// batch of each size.
func (s *ModelStats) Record(r *infer.Request, err error) {
	now := time.Now()
	latency := between(r.Received, now)
	b := r.Batch
	var queued uint64
	var compute phases
	hit := r.Cache.Outcome == infer.CacheHit
	if b != nil {
		queued, compute = between(r.Queued, b.Start), phasesOf(b, now)
	} else if hit {
		queued = between(r.Queued, now.Add(-r.Cache.Time)) // for an identical request
	}
	var why reason
	if err != nil {
		why = reasonFor(infer.CodeOf(err), b != nil)
	} else if s.latencies.summaries != nil {
		s.latencies.summaries.observe(latency, queued, compute, r.Cache)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	t := &s.totals
	if b != nil {
		s.lastInference = now
		if !b.Counted {
			b.Counted = true
			s.countExecution(b.Rows, compute)
		}
	}
	if err != nil {
		t.failures[why]++
		t.failureTime += latency
		return
	}
	if !hit {
		t.rows += uint64(r.Rows)
	}
	t.cache.count(r.Cache)
	t.latency.observe(&durationBounds, latency)
	t.queue.observe(&durationBounds, queued)
	t.compute.add(compute)
}

func (s *ModelStats) countExecution(rows int, compute phases) {
	s.totals.batches.observe(&batchSizeBounds, uint64(rows))
	e := s.bySize[rows]
	e.count++
	e.phases.add(compute)
	s.bySize[rows] = e
}

// between is in nanoseconds, and zero if from was never stamped.
func between(from, to time.Time) uint64 {
	if from.IsZero() {
		return 0
	}
	return uint64(max(0, to.Sub(from)))
}

// phasesOf divides a batch's time so far. All of it is the model's unless the
// backend says otherwise.
func phasesOf(b *infer.Batch, now time.Time) phases {
	start, end := b.ComputeStart, b.ComputeEnd
	if start.IsZero() {
		start = b.Start
	}
	if end.IsZero() {
		end = now
	}
	return phases{input: between(b.Start, start), infer: between(start, end), output: between(end, now)}
}

func reasonFor(code infer.Code, executed bool) reason {
	switch {
	case code == infer.Cancelled || code == infer.DeadlineExceeded:
		return reasonCanceled
	case executed:
		return reasonBackend
	case code == infer.Unavailable:
		return reasonRejected
	default:
		return reasonOther
	}
}

// Snapshot returns the statistics so far, in a message that the caller owns.
func (s *ModelStats) Snapshot() *pb.ModelStatistics {
	s.mu.Lock()
	t, last, bySize := s.totals, s.lastInference, maps.Clone(s.bySize)
	s.mu.Unlock()

	successes := t.latency.count
	computed := successes - t.cache.hits
	snapshot := &pb.ModelStatistics{
		Name:           s.model.Name,
		Version:        strconv.FormatInt(s.model.Version, 10),
		InferenceCount: t.rows,
		ExecutionCount: t.batches.count,
		InferenceStats: &pb.InferStatistics{
			Success:       duration(successes, t.latency.sum),
			Fail:          duration(t.failureCount(), t.failureTime),
			Queue:         duration(successes, t.queue.sum),
			ComputeInput:  duration(computed, t.compute.input),
			ComputeInfer:  duration(computed, t.compute.infer),
			ComputeOutput: duration(computed, t.compute.output),
			CacheHit:      duration(t.cache.hits, t.cache.hitTime),
			CacheMiss:     duration(t.cache.misses, t.cache.missTime),
		},
		MemoryUsage:   s.model.memoryUsage(),
		ResponseStats: s.responseStats(),
	}
	if !last.IsZero() {
		snapshot.LastInference = uint64(last.UnixMilli())
	}
	for _, size := range slices.Sorted(maps.Keys(bySize)) {
		e := bySize[size]
		snapshot.BatchStats = append(snapshot.BatchStats, &pb.InferBatchStatistics{
			BatchSize:     uint64(size),
			ComputeInput:  duration(e.count, e.phases.input),
			ComputeInfer:  duration(e.count, e.phases.infer),
			ComputeOutput: duration(e.count, e.phases.output),
		})
	}
	return snapshot
}

// NoStatistics is the Snapshot of a version that has never been loaded.
func NoStatistics(name string, version int64) *pb.ModelStatistics {
	return (&ModelStats{model: Model{Name: name, Version: version}}).Snapshot()
}

// Close takes the version out of the metrics. A second call does nothing.
func (s *ModelStats) Close() { s.metrics.forget(s) }

func (s *ModelStats) currentTotals() totals {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.totals
}

func duration(count, ns uint64) *pb.StatisticDuration {
	return &pb.StatisticDuration{Count: count, Ns: ns}
}
