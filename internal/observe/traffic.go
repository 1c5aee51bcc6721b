package observe

import (
	"hash/crc32"
	"time"
)

// Traffic is what the copies of one version have served since it loaded.
type Traffic struct {
	Model   string
	Version int64
	// Series tells apart the rows that namespaces, or a reload that changes the tags, give one
	// version. Their sum would fall when one went, and so pass for a count that began afresh.
	Series uint32

	Successes, Failures uint64
	// Latency sums the successes. LatencyBuckets counts them by LatencyBounds, and is
	// not cumulative; those in no bucket took longer than the last bound.
	Latency        time.Duration
	LatencyBuckets [maxBuckets]uint64
	// Rows sums the sizes of the Batches.
	Batches, Rows uint64
}

// LatencyBounds are the inclusive upper limits of a Traffic's buckets.
func LatencyBounds() (limits [maxBuckets]time.Duration) {
	for i, limit := range durationBounds {
		limits[i] = time.Duration(limit)
	}
	return limits
}

// Traffic lists the series that have had a request, in no order. It costs a small part of a scrape.
func (m *Metrics) Traffic() (all []Traffic) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, group := range m.series {
		if t := group.totals(); t.latency.count+t.failureCount() > 0 {
			all = append(all, Traffic{
				Model: group.live[0].model.Name, Version: group.live[0].model.Version, Series: crc32.ChecksumIEEE([]byte(group.key)),
				Successes: t.latency.count, Failures: t.failureCount(),
				Latency: time.Duration(t.latency.sum), LatencyBuckets: t.latency.buckets,
				Batches: t.batches.count, Rows: t.batches.sum,
			})
		}
	}
	return all
}
