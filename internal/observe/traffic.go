package observe

import "time"

// Traffic is what the copies of one version have served since it loaded.
type Traffic struct {
	Model   string
	Version int64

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

// Traffic lists the versions that have had a request, in no order. It costs a small part of a scrape.
func (m *Metrics) Traffic() []Traffic {
	type key struct {
		model   string
		version int64
	}
	// Namespaces, and a reload that changes the tags, give one version several series.
	sums := map[key]*totals{}
	m.mu.Lock()
	for _, group := range m.series {
		k := key{group.live[0].model.Name, group.live[0].model.Version}
		if sums[k] == nil {
			sums[k] = new(totals)
		}
		sums[k].add(group.retired)
		for _, s := range group.live {
			sums[k].add(s.currentTotals())
		}
	}
	m.mu.Unlock()

	var all []Traffic
	for k, t := range sums {
		if t.latency.count+t.failureCount() > 0 {
			all = append(all, Traffic{
				Model: k.model, Version: k.version,
				Successes: t.latency.count, Failures: t.failureCount(),
				Latency: time.Duration(t.latency.sum), LatencyBuckets: t.latency.buckets,
				Batches: t.batches.count, Rows: t.batches.sum,
			})
		}
	}
	return all
}
