package lifecycle

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"neso/internal/backend"
)

// Why a model was put to sleep, as the metrics label it.
const (
	evictedForRoom     = "memory"
	evictedForIdleness = "idle"
	evictedByCall      = "unload"
)

type counters struct {
	wakes, evictions *prometheus.CounterVec
	wakeTime         prometheus.Histogram
}

func newCounters() *counters {
	return &counters{
		wakes: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "neso_model_wakes_total", Help: "Times that a sleeping model was loaded.",
		}, []string{"model"}),
		evictions: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "neso_model_evictions_total", Help: "Times that a model was put to sleep.",
		}, []string{"model", "reason"}),
		wakeTime: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "neso_model_wake_duration_seconds", Help: "Time to wake a model, with the wait for memory.",
			Buckets: prometheus.ExponentialBuckets(0.0005, 2, 18),
		}),
	}
}

func (c *counters) woke(model string, took time.Duration) {
	c.wakes.WithLabelValues(model).Inc()
	c.wakeTime.Observe(took.Seconds())
}

func (c *counters) evicted(model, reason string) { c.evictions.WithLabelValues(model, reason).Inc() }

var (
	memoryMetric       = prometheus.NewDesc("neso_model_memory_bytes", "Memory that a loaded model holds.", []string{"model", "kind"}, nil)
	budgetMetric       = prometheus.NewDesc("neso_model_memory_budget_bytes", "The limit on all models' memory, or 0.", nil, nil)
	parkedMetric       = prometheus.NewDesc("neso_models_parked", "Sleeping versions that keep a worker.", nil, nil)
	parkedMemoryMetric = prometheus.NewDesc("neso_model_parked_bytes", "Memory that a sleeping model keeps.", []string{"model"}, nil)
	loadedMetric       = prometheus.NewDesc("neso_models_loaded", "Models that are in memory.", nil, nil)
)

type collector struct{ m *Manager }

// Describe promises nothing, which spares a second list of the metrics.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	c.m.counters.wakes.Collect(out)
	c.m.counters.evictions.Collect(out)
	c.m.counters.wakeTime.Collect(out)
	gauge := func(metric *prometheus.Desc, value int64, labels ...string) {
		out <- prometheus.MustNewConstMetric(metric, prometheus.GaugeValue, float64(value), labels...)
	}
	byName := c.m.memoryByName()
	for name, memory := range byName {
		gauge(memoryMetric, memory.Mapped, name, "mapped")
		gauge(memoryMetric, memory.Private, name, "private")
	}
	gauge(loadedMetric, int64(len(byName)))
	gauge(budgetMetric, c.m.opts.MemoryBudget)
	parkedByName, parked := c.m.parkedByName()
	for name, size := range parkedByName {
		gauge(parkedMemoryMetric, size, name)
	}
	gauge(parkedMetric, int64(parked))
}

func (m *Manager) parkedByName() (sizes map[string]int64, versions int) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	sizes = map[string]int64{}
	for _, p := range m.parked {
		sizes[p.offer.Name] += p.size()
	}
	return sizes, len(m.parked)
}

func (m *Manager) memoryByName() map[string]backend.Memory {
	m.mu.RLock()
	defer m.mu.RUnlock()
	byName := map[string]backend.Memory{}
	for e := range m.all() {
		for v := range e.versions() {
			sum, own := byName[v.Name], v.weights.Memory()
			byName[v.Name] = backend.Memory{Mapped: sum.Mapped + own.Mapped, Private: sum.Private + own.Private}
		}
	}
	return byName
}
