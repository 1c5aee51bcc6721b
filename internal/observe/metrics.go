package observe

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
)

// Metrics holds the statistics of every loaded version. The zero value is ready
// for use.
type Metrics struct {
	// Latencies does not change once a version is tracked.
	Latencies LatencyOptions

	mu     sync.Mutex // guards the map and its series; taken before a ModelStats's lock
	series map[string]*series
	others []prometheus.Collector
}

// Register adds the metrics of another part of the server, before Handler is called.
func (m *Metrics) Register(collector prometheus.Collector) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.others = append(m.others, collector)
}

// A series is the versions that share one set of labels: one as a rule, and two
// while a reload overlaps them. What a closed one counted stays in retired, because
// Prometheus would take a counter that fell for a restart.
type series struct {
	key     string
	live    []*ModelStats // oldest first, never empty
	retired *totals       // nil until one has closed

	latencies latencies
}

func (s *series) newest() *Model { return &s.live[len(s.live)-1].model }

func (s *series) totals() (sum totals) {
	if s.retired != nil {
		sum = *s.retired
	}
	for _, version := range s.live {
		sum.add(version.currentTotals())
	}
	return sum
}

// Track starts the statistics of a loaded version.
func (m *Metrics) Track(model Model) *ModelStats {
	labels := labelsOf(model)
	key := fmt.Sprintf("%q", labels) // fmt sorts the keys

	m.mu.Lock()
	defer m.mu.Unlock()
	group := m.series[key]
	if group == nil {
		if m.series == nil {
			m.series = map[string]*series{}
		}
		group = &series{key: key}
		m.series[key] = group
	}
	s := &ModelStats{model: model, metrics: m, series: group, bySize: map[int]executions{}}
	group.latencies = group.latencies.renew(m.Latencies, model.Config, labels)
	s.latencies = group.latencies
	group.live = append(group.live, s)
	return s
}

func (m *Metrics) forget(s *ModelStats) {
	m.mu.Lock()
	defer m.mu.Unlock()
	group := s.series
	i := slices.Index(group.live, s)
	if i < 0 {
		return
	}
	group.live = slices.Delete(group.live, i, i+1)
	if len(group.live) == 0 {
		delete(m.series, group.key)
		return
	}
	if group.retired == nil {
		group.retired = new(totals)
	}
	group.retired.add(s.currentTotals())
}

// A reading is one series at the moment of a scrape.
type reading struct {
	totals
	key    string
	live   []*ModelStats
	labels []*dto.LabelPair

	loadTime           time.Duration
	pending            int
	cached, isLanguage bool
	state              languageState
}

// read returns a reading of each series, in a lasting order.
func (m *Metrics) read() []*reading {
	m.mu.Lock()
	readings := make([]*reading, 0, len(m.series))
	for key, group := range m.series {
		readings = append(readings, &reading{totals: group.totals(), key: key, live: slices.Clone(group.live)})
	}
	m.mu.Unlock()

	for _, r := range readings {
		r.askModels()
	}
	slices.SortFunc(readings, func(a, b *reading) int { return strings.Compare(a.key, b.key) })
	return readings
}

// askModels calls back into the server, so no lock may be held.
func (r *reading) askModels() {
	r.labels = labelPairs(labelsOf(r.live[0].model))
	for _, s := range r.live {
		r.loadTime, r.cached = s.model.LoadTime, s.model.Cached
		if s.model.Pending != nil {
			r.pending += s.model.Pending()
		}
		if s.model.LastReports != nil {
			r.isLanguage = true
			for _, report := range s.model.LastReports() {
				r.state.add(report)
			}
		}
	}
}

// labelsOf relies on the configuration's checks for the model's name and tags. A
// namespace is a path, and Prometheus would fail a whole scrape over one that is not UTF-8.
func labelsOf(model Model) prometheus.Labels {
	labels := prometheus.Labels{"model": model.Name, "version": strconv.FormatInt(model.Version, 10)}
	if model.Namespace != "" {
		labels["namespace"] = strings.ToValidUTF8(model.Namespace, "\uFFFD")
	}
	for tag, value := range model.Config.GetMetricTags() {
		if value != "" { // to Prometheus, the same as no label
			labels["_"+tag] = value
		}
	}
	return labels
}
