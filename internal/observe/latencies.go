package observe

import (
	"math"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"neso/internal/infer"
	"neso/internal/pb"
)

// LatencyOptions choose the forms in which Triton's latency metrics appear. The zero
// value is its default, which is counters alone.
type LatencyOptions struct {
	NoCounters, Summaries, Histograms bool
	// Quantiles gives each quantile of a summary its allowed error. Nil is Triton's five.
	Quantiles map[float64]float64
}

// FirstResponseFamily is the histogram whose buckets a model's configuration may set.
const FirstResponseFamily = "nv_inference_first_response_histogram_ms"

// summaryWindow is how far back a summary's quantiles look.
const summaryWindow = time.Minute

// ValidBuckets reports whether a histogram can have these upper limits.
func ValidBuckets(buckets []float64) bool {
	below := math.Inf(-1)
	for _, limit := range buckets {
		if below >= limit || math.IsNaN(limit) {
			return false
		}
		below = limit
	}
	return len(buckets) > 0
}

func firstResponseBuckets(cfg *pb.ModelConfig) []float64 {
	for _, control := range slices.Backward(cfg.GetModelMetrics().GetMetricControl()) {
		buckets := control.GetHistogramOptions().GetBuckets()
		if control.GetMetricIdentifier().GetFamily() == FirstResponseFamily && ValidBuckets(buckets) {
			return buckets
		}
	}
	return []float64{100, 500, 2000, 5000}
}

// latencies are the optional metrics of a series. Those that are off are nil.
type latencies struct {
	summaries     *summaries
	firstResponse prometheus.Histogram
	buckets       []float64
}

// renew returns the metrics for a version that joins the series. They go on from the
// present ones, except for a histogram whose buckets have changed.
func (l latencies) renew(opts LatencyOptions, cfg *pb.ModelConfig, labels prometheus.Labels) latencies {
	if opts.Summaries && l.summaries == nil {
		l.summaries = newSummaries(opts.Quantiles, labels)
	}
	if buckets := firstResponseBuckets(cfg); opts.Histograms && !slices.Equal(buckets, l.buckets) {
		l.buckets = buckets
		l.firstResponse = prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: FirstResponseFamily, Help: "Milliseconds from a request's arrival to its first response.", ConstLabels: labels, Buckets: buckets,
		})
	}
	return l
}

// A latencyCollector gives a registry the optional metrics, which are the library's own objects.
type latencyCollector struct{ metrics *Metrics }

// Describe promises nothing, because each model's tags give it labels of its own.
func (latencyCollector) Describe(chan<- *prometheus.Desc) {}

func (c latencyCollector) Collect(out chan<- prometheus.Metric) {
	for _, metric := range c.list() {
		out <- metric
	}
}

func (c latencyCollector) list() (all []prometheus.Metric) {
	c.metrics.mu.Lock()
	defer c.metrics.mu.Unlock()
	for _, group := range c.metrics.series {
		if s := group.latencies.summaries; s != nil {
			all = append(all, s.request, s.queue, s.input, s.infer, s.output)
			if group.newest().Cached {
				all = append(all, s.cacheHit, s.cacheMiss)
			}
		}
		if h := group.latencies.firstResponse; h != nil {
			all = append(all, h)
		}
	}
	return all
}

// RecordFirstResponse times a request's first response, unless that is an error or
// only the end of a stream.
func (s *ModelStats) RecordFirstResponse(r *infer.Request, response *infer.Response) {
	if h := s.latencies.firstResponse; h != nil && response.Err == nil && len(response.Outputs)+len(response.Parameters) > 0 {
		h.Observe(float64(between(r.Received, time.Now())) / float64(time.Millisecond))
	}
}

type summaries struct{ request, queue, input, infer, output, cacheHit, cacheMiss prometheus.Summary }

func newSummaries(quantiles map[float64]float64, labels prometheus.Labels) *summaries {
	if quantiles == nil {
		quantiles = map[float64]float64{0.5: 0.05, 0.9: 0.01, 0.95: 0.001, 0.99: 0.001, 0.999: 0.001}
	}
	summary := func(name, where string) prometheus.Summary {
		return prometheus.NewSummary(prometheus.SummaryOpts{
			Name: "nv_" + name + "_summary_us", Help: "Microseconds that each successful request spent " + where + ".",
			ConstLabels: labels, Objectives: quantiles, MaxAge: summaryWindow,
		})
	}
	return &summaries{
		request: summary("inference_request", "from arrival to response"),
		queue:   summary("inference_queue", "in the queue"),
		input:   summary("inference_compute_input", "having its inputs gathered"),
		infer:   summary("inference_compute_infer", "in the model"),
		output:  summary("inference_compute_output", "having its outputs scattered"),

		cacheHit:  summary("cache_hit", "in the response cache, on a hit"),
		cacheMiss: summary("cache_miss", "in the response cache, on a miss"),
	}
}

// observe takes nanoseconds.
func (s *summaries) observe(latency, queued uint64, compute phases, cache infer.CacheUse) {
	const microsecond = float64(time.Microsecond)
	s.request.Observe(float64(latency) / microsecond)
	s.queue.Observe(float64(queued) / microsecond)
	switch cache.Outcome {
	case infer.CacheHit:
		s.cacheHit.Observe(float64(cache.Time) / microsecond)
		return
	case infer.CacheMiss:
		s.cacheMiss.Observe(float64(cache.Time) / microsecond)
	}
	s.input.Observe(float64(compute.input) / microsecond)
	s.infer.Observe(float64(compute.infer) / microsecond)
	s.output.Observe(float64(compute.output) / microsecond)
}
