package snapshotted

import (
	"errors"

	"github.com/prometheus/client_golang/prometheus"

	"neso/internal/snapshot"
)

// The results of a build.
const (
	resultBuilt       = "built"
	resultPresent     = "present" // another process or model got there first
	resultUnsupported = "unsupported"
	resultNoRoom      = "no_room"
	resultFailed      = "failed"
)

func resultOf(built Built, err error) string {
	switch {
	case err == nil && built.Fresh:
		return resultBuilt
	case err == nil:
		return resultPresent
	case errors.Is(err, ErrUnsupported), errors.Is(err, errTooLarge):
		return resultUnsupported
	case errors.Is(err, snapshot.ErrUnwritable):
		return resultNoRoom
	default:
		return resultFailed
	}
}

type metrics struct {
	hits, misses, damaged prometheus.Counter
	built                 *prometheus.CounterVec
	bytes                 prometheus.GaugeFunc
}

func newMetrics(store *snapshot.Store) metrics {
	counter := func(name, help string) prometheus.Counter {
		return prometheus.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	m := metrics{
		hits:    counter("neso_snapshot_hits_total", "Loads from a snapshot"),
		misses:  counter("neso_snapshot_misses_total", "Loads from a model's own files for want of a snapshot"),
		damaged: counter("neso_snapshot_damaged_total", "Snapshots that were set aside"),
		built:   prometheus.NewCounterVec(prometheus.CounterOpts{Name: "neso_snapshot_builds_total", Help: "Snapshot builds that have ended"}, []string{"result"}),
		bytes: prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "neso_snapshot_store_bytes", Help: "Size of the snapshots in the store"},
			func() float64 { return float64(store.Size()) }),
	}
	for _, result := range []string{resultBuilt, resultPresent, resultUnsupported, resultNoRoom, resultFailed} {
		m.built.WithLabelValues(result)
	}
	return m
}

// count is for the store's other users.
func (m *metrics) count(e snapshot.Event) {
	switch e {
	case snapshot.Hit:
		m.hits.Inc()
	case snapshot.Missed:
		m.misses.Inc()
	case snapshot.Damaged:
		m.damaged.Inc()
	default:
		m.built.WithLabelValues(string(e)).Inc()
	}
}

func (m *metrics) all() []prometheus.Collector {
	return []prometheus.Collector{m.hits, m.misses, m.damaged, m.built, m.bytes}
}

// Describe implements prometheus.Collector.
func (m *metrics) Describe(to chan<- *prometheus.Desc) {
	for _, c := range m.all() {
		c.Describe(to)
	}
}

// Collect implements prometheus.Collector.
func (m *metrics) Collect(to chan<- prometheus.Metric) {
	for _, c := range m.all() {
		c.Collect(to)
	}
}
