package observe

// A reason says why a request failed.
type reason uint8

const (
	reasonRejected reason = iota
	reasonCanceled
	reasonBackend
	reasonOther
	reasonCount
)

var reasonLabels = [reasonCount]string{"REJECTED", "CANCELED", "BACKEND", "OTHER"}

// totals is plain data, so that a copy is a snapshot. Times are in nanoseconds.
type totals struct {
	// These cover the requests that succeeded; latency.count is how many did.
	rows           uint64
	latency, queue histogram
	compute        phases

	failures    [reasonCount]uint64
	failureTime uint64

	batches histogram // rows in each execution

	cache    cacheTotals
	language languageTotals
}

func (t *totals) add(more totals) {
	t.rows += more.rows
	t.latency.add(more.latency)
	t.queue.add(more.queue)
	t.compute.add(more.compute)
	for why, count := range more.failures {
		t.failures[why] += count
	}
	t.failureTime += more.failureTime
	t.batches.add(more.batches)
	t.cache.add(more.cache)
	t.language.add(more.language)
}

func (t *totals) failureCount() (sum uint64) {
	for _, count := range t.failures {
		sum += count
	}
	return sum
}

// phases is the time spent gathering inputs, in the model, and scattering outputs.
type phases struct{ input, infer, output uint64 }

func (p *phases) add(more phases) {
	p.input += more.input
	p.infer += more.infer
	p.output += more.output
}

const maxBuckets = 20

// bounds are a histogram's inclusive upper limits, ascending, then zeros.
type bounds [maxBuckets]uint64

var (
	// From 25 µs, about a tiny model's whole latency, to a minute.
	durationBounds = bounds{
		25e3, 50e3, 100e3, 250e3, 500e3,
		1e6, 2.5e6, 5e6, 10e6, 25e6, 50e6, 100e6, 250e6, 500e6,
		1e9, 2.5e9, 5e9, 10e9, 30e9, 60e9,
	}
	batchSizeBounds = bounds{1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024}
)

// A histogram shares its owner's lock, where one of Prometheus's would add several
// contended atomic operations to every request.
type histogram struct {
	count, sum uint64
	buckets    [maxBuckets]uint64 // not cumulative
}

func (h *histogram) observe(limits *bounds, value uint64) {
	h.count++
	h.sum += value
	for i, limit := range limits {
		if value <= limit {
			h.buckets[i]++
			return
		}
	}
}

func (h *histogram) add(more histogram) {
	h.count += more.count
	h.sum += more.sum
	for i, count := range more.buckets {
		h.buckets[i] += count
	}
}
