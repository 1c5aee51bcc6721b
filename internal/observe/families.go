package observe

import (
	"slices"
	"strings"
	"time"

	dto "github.com/prometheus/client_model/go"
)

// A tabulator sends families that have a sample for each of its readings. No registry
// checks them, so their names must be among those that ownPrefixes keeps from models.
type tabulator struct {
	readings []*reading
	send     func(*dto.MetricFamily)
}

// requests sends the families that every model has.
func (t tabulator) requests(opts LatencyOptions) {
	t.counter("nv_inference_request_success", "Requests that succeeded.", func(r *reading) uint64 { return r.latency.count })
	t.failures()
	t.counter("nv_inference_count", "Rows in the requests that succeeded.", func(r *reading) uint64 { return r.rows })
	t.counter("nv_inference_exec_count", "Batches executed.", func(r *reading) uint64 { return r.batches.count })
	if !opts.NoCounters {
		t.micros("nv_inference_request_duration_us", "from arrival to response", func(r *reading) uint64 { return r.latency.sum })
		t.micros("nv_inference_queue_duration_us", "in the queue", func(r *reading) uint64 { return r.queue.sum })
		t.micros("nv_inference_compute_input_duration_us", "having their inputs gathered", func(r *reading) uint64 { return r.compute.input })
		t.micros("nv_inference_compute_infer_duration_us", "in the model", func(r *reading) uint64 { return r.compute.infer })
		t.micros("nv_inference_compute_output_duration_us", "having their outputs scattered", func(r *reading) uint64 { return r.compute.output })
	}
	t.gauge("nv_inference_pending_request_count", "Requests waiting for an instance.", func(r *reading) float64 { return float64(r.pending) })
	t.gauge("nv_model_load_duration_secs", "Seconds that the version took to load.", func(r *reading) float64 { return r.loadTime.Seconds() })

	t.seconds("neso_inference_request_duration_seconds", "Latency of successful requests.", &durationBounds, func(r *reading) *histogram { return &r.latency })
	t.seconds("neso_inference_queue_duration_seconds", "Queue time of successful requests.", &durationBounds, func(r *reading) *histogram { return &r.queue })
	t.histogram("neso_inference_batch_size", "Rows in each executed batch.", &batchSizeBounds, 1, func(r *reading) *histogram { return &r.batches })
}

func (t tabulator) where(keep func(*reading) bool) tabulator {
	t.readings = slices.DeleteFunc(slices.Clone(t.readings), func(r *reading) bool { return !keep(r) })
	return t
}

func (t tabulator) family(name, help string, kind dto.MetricType, samples func(*reading) []*dto.Metric) {
	family := &dto.MetricFamily{Name: &name, Help: &help, Type: &kind}
	for _, r := range t.readings {
		family.Metric = append(family.Metric, samples(r)...)
	}
	if len(family.Metric) > 0 {
		t.send(family)
	}
}

func (t tabulator) counter(name, help string, value func(*reading) uint64) {
	t.family(name, help, dto.MetricType_COUNTER, func(r *reading) []*dto.Metric {
		return []*dto.Metric{{Label: r.labels, Counter: &dto.Counter{Value: new(float64(value(r)))}}}
	})
}

func (t tabulator) micros(name, where string, ns func(*reading) uint64) {
	t.counter(name, "Microseconds that successful requests spent "+where+".", func(r *reading) uint64 { return ns(r) / uint64(time.Microsecond) })
}

func (t tabulator) gauge(name, help string, value func(*reading) float64) {
	t.family(name, help, dto.MetricType_GAUGE, func(r *reading) []*dto.Metric {
		return []*dto.Metric{{Label: r.labels, Gauge: &dto.Gauge{Value: new(value(r))}}}
	})
}

func (t tabulator) failures() {
	t.family("nv_inference_request_failure", "Requests that failed, by reason.", dto.MetricType_COUNTER, func(r *reading) (samples []*dto.Metric) {
		for why, count := range r.failures {
			labels := append(slices.Clip(r.labels), &dto.LabelPair{Name: new("reason"), Value: &reasonLabels[why]})
			samples = append(samples, &dto.Metric{Label: sortedByName(labels), Counter: &dto.Counter{Value: new(float64(count))}})
		}
		return samples
	})
}

func (t tabulator) seconds(name, help string, limits *bounds, of func(*reading) *histogram) {
	t.histogram(name, help, limits, float64(time.Second), of)
}

// histogram gives its limits and sums in multiples of unit.
func (t tabulator) histogram(name, help string, limits *bounds, unit float64, of func(*reading) *histogram) {
	var upper []float64
	for _, limit := range limits {
		if limit > 0 {
			upper = append(upper, float64(limit)/unit)
		}
	}
	t.family(name, help, dto.MetricType_HISTOGRAM, func(r *reading) []*dto.Metric {
		h := of(r)
		buckets := make([]*dto.Bucket, len(upper))
		var below uint64
		for i := range buckets {
			below += h.buckets[i]
			buckets[i] = &dto.Bucket{UpperBound: &upper[i], CumulativeCount: new(below)}
		}
		return []*dto.Metric{{Label: r.labels, Histogram: &dto.Histogram{SampleCount: &h.count, SampleSum: new(float64(h.sum) / unit), Bucket: buckets}}}
	})
}

func labelPairs(labels map[string]string) []*dto.LabelPair {
	pairs := make([]*dto.LabelPair, 0, len(labels))
	for name, value := range labels {
		pairs = append(pairs, &dto.LabelPair{Name: &name, Value: &value})
	}
	return sortedByName(pairs)
}

func sortedByName(pairs []*dto.LabelPair) []*dto.LabelPair {
	slices.SortFunc(pairs, func(a, b *dto.LabelPair) int { return strings.Compare(a.GetName(), b.GetName()) })
	return pairs
}
