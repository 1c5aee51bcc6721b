package observe

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"neso/internal/infer"
	"neso/internal/lazy"
)

// A Kind is a kind of custom metric.
type Kind string

// The kinds.
const (
	Counter   Kind = "counter"
	Gauge     Kind = "gauge"
	Histogram Kind = "histogram"
)

// Custom holds the metrics that models define. Models share a family by its name,
// and a series by its labels. The zero value is ready for use, as a prometheus.Collector.
type Custom struct {
	mu       sync.Mutex // guards the families, their series and every Scope
	families map[string]*family
}

type family struct {
	name, help string
	kind       Kind
	definer    string // the model that came first
	scopes     int
	series     map[string]*customSeries
}

// A Scope is one open model's hold on custom metrics.
type Scope struct {
	custom   *Custom
	model    string
	families map[string]*family    // nil once closed
	series   map[int]*customSeries // by the number that Metric returned
	numbers  map[*customSeries]int
	next     int // no number is used twice
}

// NewScope returns a model's scope, which must be closed.
func (c *Custom) NewScope(model string) *Scope {
	return &Scope{custom: c, model: model, families: map[string]*family{}, series: map[int]*customSeries{}, numbers: map[*customSeries]int{}}
}

var (
	familyName = lazy.Regexp(`^[a-zA-Z_:][a-zA-Z0-9_:]*$`)
	labelName  = lazy.Regexp(`^[a-zA-Z_][a-zA-Z0-9_]*$`)

	ownPrefixes = []string{
		"neso_", "nv_inference_", "nv_model_", "nv_cpu_",
		"nv_cache_num_hits_per_model", "nv_cache_num_misses_per_model", "nv_cache_hit_duration_per_model", "nv_cache_miss_duration_per_model",
	}
	// runtimeNames are matched whole, as a model may well count its "process_time".
	runtimeNames = sync.OnceValue(func() (names []string) {
		registry := prometheus.NewRegistry()
		registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
		families, _ := registry.Gather() // what fails here is in no scrape either
		for _, f := range families {
			names = append(names, samplesOf(f.GetName(), len(f.GetMetric()) > 0 && f.GetMetric()[0].GetSummary() != nil)...)
		}
		return names
	})
)

// samplesOf lists the names that a family takes in a scrape.
func samplesOf(name string, distribution bool) []string {
	if distribution {
		return []string{name, name + "_bucket", name + "_sum", name + "_count"}
	}
	return []string{name}
}

func overlap(a, b []string) bool {
	return slices.ContainsFunc(a, func(name string) bool { return slices.Contains(b, name) })
}

func badMetric(family, format string, args ...any) error {
	return infer.Invalidf("metric family %s: %s", infer.Quote(family), fmt.Sprintf(format, args...))
}

// Family defines a family, or joins the one of that name, which keeps its description.
func (s *Scope) Family(name, help string, kind Kind) error {
	samples := samplesOf(name, kind == Histogram)
	switch {
	case !familyName().MatchString(name):
		return badMetric(name, "a name has only letters, digits, '_' and ':', and begins with no digit")
	case kind != Counter && kind != Gauge && kind != Histogram:
		return badMetric(name, "unknown kind %s; use a counter, gauge or histogram", infer.Quote(string(kind)))
	case overlap(samples, runtimeNames()) || slices.ContainsFunc(ownPrefixes, func(prefix string) bool { return strings.HasPrefix(name+"_", prefix) }):
		return badMetric(name, "the name is kept for the server's own metrics; choose another")
	}
	c := s.custom
	c.mu.Lock()
	defer c.mu.Unlock()
	if s.families == nil {
		return badMetric(name, "the model has been unloaded")
	}
	for _, other := range c.families {
		if (other.name != name || other.kind != kind) && overlap(samples, samplesOf(other.name, other.kind == Histogram)) {
			return badMetric(name, "as a %s it clashes with the %s %s that model %s defined; choose another name, or first unload the models that use it",
				kind, other.kind, infer.Quote(other.name), infer.Quote(other.definer))
		}
	}
	f := c.families[name]
	if f == nil {
		if c.families == nil {
			c.families = map[string]*family{}
		}
		f = &family{name: name, help: help, kind: kind, definer: s.model, series: map[string]*customSeries{}}
		c.families[name] = f
	}
	if s.families[name] == nil {
		s.families[name] = f
		f.scopes++
	}
	return nil
}

// Metric returns the number, within the scope, of a family's series.
func (s *Scope) Metric(name string, labels map[string]string, buckets []float64) (int, error) {
	s.custom.mu.Lock()
	defer s.custom.mu.Unlock()
	f := s.families[name]
	if f == nil {
		return 0, badMetric(name, "this model has not defined it")
	}
	labels = maps.Clone(labels)
	for label, value := range labels {
		if !labelName().MatchString(label) || strings.HasPrefix(label, "__") || label == "le" && f.kind == Histogram {
			return 0, badMetric(name, "Prometheus does not allow the label %s; rename it", infer.Quote(label))
		}
		if value == "" { // to Prometheus, the same as no label
			delete(labels, label)
		}
	}
	series, err := f.find(labels, buckets)
	if err != nil {
		return 0, err
	}
	number, held := s.numbers[series]
	if !held {
		number = s.next
		s.next++
		s.series[number], s.numbers[series] = series, number
		series.scopes++
	}
	return number, nil
}

// DeleteMetric lets go of a series, which is dropped unless another scope holds it.
func (s *Scope) DeleteMetric(metric int) {
	s.custom.mu.Lock()
	defer s.custom.mu.Unlock()
	if series := s.series[metric]; series != nil {
		s.releaseSeries(series)
	}
}

// DeleteFamily does the same for a family and its series.
func (s *Scope) DeleteFamily(name string) {
	s.custom.mu.Lock()
	defer s.custom.mu.Unlock()
	if f := s.families[name]; f != nil {
		s.releaseFamily(f)
	}
}

// DeleteGauges does the same for each family of gauges.
func (s *Scope) DeleteGauges() {
	s.custom.mu.Lock()
	defer s.custom.mu.Unlock()
	for _, f := range s.families {
		if f.kind == Gauge {
			s.releaseFamily(f)
		}
	}
}

// Close does the same for all that the scope holds.
func (s *Scope) Close() {
	s.custom.mu.Lock()
	defer s.custom.mu.Unlock()
	for _, f := range s.families {
		s.releaseFamily(f)
	}
	s.families = nil
}

func (s *Scope) releaseSeries(series *customSeries) {
	delete(s.series, s.numbers[series])
	delete(s.numbers, series)
	if series.scopes--; series.scopes == 0 {
		delete(series.family.series, series.key)
	}
}

func (s *Scope) releaseFamily(f *family) {
	for _, series := range f.series {
		if _, held := s.numbers[series]; held {
			s.releaseSeries(series)
		}
	}
	delete(s.families, f.name)
	if f.scopes--; f.scopes == 0 {
		delete(s.custom.families, f.name)
	}
}

// Describe promises nothing, because families come and go with models.
func (*Custom) Describe(chan<- *prometheus.Desc) {}

// Collect implements prometheus.Collector.
func (c *Custom) Collect(out chan<- prometheus.Metric) {
	var readings []prometheus.Metric
	c.mu.Lock()
	for _, f := range c.families {
		for _, series := range f.series {
			readings = append(readings, series.read())
		}
	}
	c.mu.Unlock()
	for _, reading := range readings {
		out <- reading
	}
}
