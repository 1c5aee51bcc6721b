package observe

import (
	"fmt"
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"neso/internal/infer"
)

type customSeries struct {
	family *family
	key    string
	desc   *prometheus.Desc
	scopes int
	value  float64 // a histogram's is its sum
	bounds []float64
	counts []uint64 // by bound, not cumulative, and then what is above them all
}

// find returns the series with these labels, which it makes if need be.
func (f *family) find(labels map[string]string, bounds []float64) (*customSeries, error) {
	switch {
	case f.kind != Histogram && len(bounds) > 0:
		return nil, badMetric(f.name, "a %s has no buckets", f.kind)
	case f.kind == Histogram && bounds == nil:
		return nil, badMetric(f.name, "a histogram needs buckets")
	case !slices.IsSorted(bounds) || len(slices.Compact(slices.Clone(bounds))) < len(bounds):
		return nil, badMetric(f.name, "the buckets %v must be in increasing order", bounds)
	}
	key := fmt.Sprintf("%q", labels) // fmt sorts the keys
	series := f.series[key]
	if series == nil {
		series = &customSeries{
			family: f, key: key, desc: prometheus.NewDesc(f.name, f.help, nil, labels),
			bounds: bounds, counts: make([]uint64, len(bounds)+1),
		}
		f.series[key] = series
	}
	if !slices.Equal(series.bounds, bounds) {
		return nil, badMetric(f.name, "a loaded model has these labels with the buckets %v; use those or other labels, or unload that model first", series.bounds)
	}
	return series, nil
}

func (s *customSeries) read() prometheus.Metric {
	switch s.family.kind {
	case Counter:
		return prometheus.MustNewConstMetric(s.desc, prometheus.CounterValue, s.value)
	case Gauge:
		return prometheus.MustNewConstMetric(s.desc, prometheus.GaugeValue, s.value)
	}
	var count uint64
	cumulative := make(map[float64]uint64, len(s.bounds))
	for i, bound := range s.bounds {
		count += s.counts[i]
		cumulative[bound] = count
	}
	return prometheus.MustNewConstHistogram(s.desc, count+s.counts[len(s.bounds)], s.value, cumulative)
}

// Update applies "increment", "set" or "observe" to a series.
func (s *Scope) Update(metric int, operation string, value float64) error {
	s.custom.mu.Lock()
	defer s.custom.mu.Unlock()
	series, err := s.numbered(metric)
	if err != nil {
		return err
	}
	switch f := series.family; {
	case operation == "increment" && (f.kind == Gauge || f.kind == Counter && value >= 0):
		series.value += value
	case operation == "set" && f.kind == Gauge:
		series.value = value
	case operation == "observe" && f.kind == Histogram:
		bucket, _ := slices.BinarySearch(series.bounds, value)
		series.counts[bucket]++
		series.value += value
	default:
		return badMetric(f.name, "a %s does not take %s with %v", f.kind, infer.Quote(operation), value)
	}
	return nil
}

// Value returns the value of a counter or gauge.
func (s *Scope) Value(metric int) (float64, error) {
	s.custom.mu.Lock()
	defer s.custom.mu.Unlock()
	series, err := s.numbered(metric)
	if err != nil {
		return 0, err
	}
	if series.family.kind == Histogram {
		return 0, badMetric(series.family.name, "a histogram has no one value")
	}
	return series.value, nil
}

func (s *Scope) numbered(metric int) (*customSeries, error) {
	if s.series[metric] == nil {
		return nil, infer.Invalidf("there is no metric number %d", metric)
	}
	return s.series[metric], nil
}
