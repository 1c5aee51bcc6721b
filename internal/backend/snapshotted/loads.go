package snapshotted

import (
	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
)

// Loads counts those from a snapshot and those that lacked one. Unlike a scrape, it does not look at the store.
func (m *metrics) Loads() (hits, misses uint64) { return valueOf(m.hits), valueOf(m.misses) }

func valueOf(counter prometheus.Counter) uint64 {
	var sample dto.Metric
	_ = counter.Write(&sample) // a counter's cannot fail
	return uint64(sample.GetCounter().GetValue())
}
