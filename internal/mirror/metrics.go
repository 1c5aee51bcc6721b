package mirror

import "github.com/prometheus/client_golang/prometheus"

// Collectors returns the repository's metrics.
func (m *Mirror) Collectors() []prometheus.Collector {
	labels := prometheus.Labels{"repository": m.URL()}
	return []prometheus.Collector{
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "neso_store_up", Help: "Whether the last listing of a cloud repository succeeded.", ConstLabels: labels,
		}, func() float64 {
			m.mu.Lock()
			defer m.mu.Unlock()
			if m.down != nil {
				return 0
			}
			return 1
		}),
		prometheus.NewCounterFunc(prometheus.CounterOpts{
			Name: "neso_store_downloaded_bytes_total", Help: "Bytes of the objects downloaded from a cloud repository.", ConstLabels: labels,
		}, func() float64 { return float64(m.downloaded.Load()) }),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "neso_store_cached_bytes", Help: "Bytes of a cloud repository's models on the local disk.", ConstLabels: labels,
		}, func() float64 { return float64(m.size()) }),
	}
}
