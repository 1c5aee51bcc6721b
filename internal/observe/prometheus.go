package observe

import (
	"log/slog"
	"net/http"
	"time"

	"github.com/klauspost/compress/gzhttp"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	dto "github.com/prometheus/client_model/go"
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
//
// A registry holds a whole scrape in memory, which is 20 MB for 1,000 models. So the models'
// families follow the registry's one at a time. Pages in the text and protobuf formats can be
// joined like that; those in OpenMetrics, which is not offered, could not.
func (m *Metrics) Handler(opts ScrapeOptions) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		latencyCollector{m},
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	registry.MustRegister(m.others...)
	if opts.CPU {
		registry.MustRegister(newHostCollector(opts.CPUInterval))
	}
	handling := promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError, DisableCompression: true}
	if opts.Log != nil {
		handling.ErrorLog = slog.NewLogLogger(opts.Log.Handler(), slog.LevelWarn)
	}
	registered := promhttp.HandlerFor(registry, handling)
	compressed, _ := gzhttp.NewWrapper(gzhttp.MinSize(0), gzhttp.EnableZstd(false)) // it fails only for other options
	return compressed(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		registered.ServeHTTP(w, r)
		models := tabulator{readings: m.read(), send: func(family *dto.MetricFamily) {
			alone := func() ([]*dto.MetricFamily, error) { return []*dto.MetricFamily{family}, nil }
			promhttp.HandlerFor(prometheus.GathererFunc(alone), handling).ServeHTTP(w, r)
		}}
		models.requests(m.Latencies)
		models.cache(m.Latencies)
		models.language()
	}))
}
