package observe

import (
	"log/slog"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// ScrapeOptions says what a scrape holds besides the models.
type ScrapeOptions struct {
	// CPU adds the machine's CPU and memory use.
	CPU bool
	// CPUInterval is the least time over which CPU use is averaged.
	CPUInterval time.Duration
	// Log hears of metrics that could not be collected.
	Log *slog.Logger
}

// Handler serves the metrics in Prometheus's formats. All the work happens in a
// scrape: nothing runs between two.
func (m *Metrics) Handler(opts ScrapeOptions) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		modelCollector{m},
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	registry.MustRegister(m.others...)
	if opts.CPU {
		registry.MustRegister(newHostCollector(opts.CPUInterval))
	}
	handling := promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError}
	if opts.Log != nil {
		handling.ErrorLog = slog.NewLogLogger(opts.Log.Handler(), slog.LevelWarn)
	}
	return promhttp.HandlerFor(registry, handling)
}

type modelCollector struct{ metrics *Metrics }

// Describe promises nothing, because each model's tags give it labels of its own.
func (modelCollector) Describe(chan<- *prometheus.Desc) {}

func (c modelCollector) Collect(out chan<- prometheus.Metric) {
	for _, r := range c.metrics.read() {
		e := emitter{out, r.labels}
		e.counter("nv_inference_request_success", "Requests that succeeded.", r.latency.count)
		e.failures(r.failures)
		e.counter("nv_inference_count", "Rows in the requests that succeeded.", r.rows)
		e.counter("nv_inference_exec_count", "Batches executed.", r.batches.count)
		if !c.metrics.Latencies.NoCounters {
			e.micros("nv_inference_request_duration_us", "from arrival to response", r.latency.sum)
			e.micros("nv_inference_queue_duration_us", "in the queue", r.queue.sum)
			e.micros("nv_inference_compute_input_duration_us", "having their inputs gathered", r.compute.input)
			e.micros("nv_inference_compute_infer_duration_us", "in the model", r.compute.infer)
			e.micros("nv_inference_compute_output_duration_us", "having their outputs scattered", r.compute.output)
		}
		r.latencies.collect(out)
		if r.cached {
			e.cache(&r, c.metrics.Latencies)
		}
		e.gauge("nv_inference_pending_request_count", "Requests waiting for an instance.", float64(r.pending()))
		e.gauge("nv_model_load_duration_secs", "Seconds that the version took to load.", r.loadTime.Seconds())

		const second = float64(time.Second)
		e.histogram("neso_inference_request_duration_seconds", "Latency of successful requests.", &r.latency, &durationBounds, second)
		e.histogram("neso_inference_queue_duration_seconds", "Queue time of successful requests.", &r.queue, &durationBounds, second)
		e.histogram("neso_inference_batch_size", "Rows in each executed batch.", &r.batches, &batchSizeBounds, 1)
		if len(r.reporters) > 0 {
			e.language(&r.language, r.reporters)
		}
	}
}

// An emitter sends metrics that share labels, which labelsOf has made legal.
type emitter struct {
	out    chan<- prometheus.Metric
	labels prometheus.Labels
}

func (e emitter) desc(name, help string, moreLabels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, moreLabels, e.labels)
}

func (e emitter) counter(name, help string, value uint64) {
	e.out <- prometheus.MustNewConstMetric(e.desc(name, help), prometheus.CounterValue, float64(value))
}

func (e emitter) micros(name, where string, ns uint64) {
	e.counter(name, "Microseconds that successful requests spent "+where+".", ns/uint64(time.Microsecond))
}

func (e emitter) gauge(name, help string, value float64) {
	e.out <- prometheus.MustNewConstMetric(e.desc(name, help), prometheus.GaugeValue, value)
}

func (e emitter) failures(counts [reasonCount]uint64) {
	desc := e.desc("nv_inference_request_failure", "Requests that failed, by reason.", "reason")
	for why, count := range counts {
		e.out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(count), reasonLabels[why])
	}
}

func (e emitter) histogram(name, help string, h *histogram, limits *bounds, unit float64) {
	e.out <- prometheus.MustNewConstHistogram(e.desc(name, help), h.count, float64(h.sum)/unit, h.cumulative(limits, unit))
}
