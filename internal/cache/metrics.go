package cache

import (
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// totals cover all models, and requests that went on to fail too.
type totals struct {
	hits, misses              atomic.Int64
	lookupTime, insertionTime atomic.Int64 // nanoseconds
}

// Describe implements prometheus.Collector.
func (c *Cache) Describe(out chan<- *prometheus.Desc) { prometheus.DescribeByCollect(c, out) }

// Collect implements prometheus.Collector. The totals are gauges because Triton's are.
func (c *Cache) Collect(out chan<- prometheus.Metric) {
	gauge := func(name, help string, value float64) {
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, nil), prometheus.GaugeValue, value)
	}
	micros := func(ns *atomic.Int64) float64 { return float64(time.Duration(ns.Load()).Microseconds()) }
	hits, misses := float64(c.totals.hits.Load()), float64(c.totals.misses.Load())
	gauge("nv_cache_num_lookups", "Requests that the response cache answered or passed on.", hits+misses)
	gauge("nv_cache_num_hits", "Requests that the response cache answered.", hits)
	gauge("nv_cache_num_misses", "Requests that the response cache passed on to a model.", misses)
	gauge("nv_cache_lookup_duration", "Microseconds spent hashing requests and looking them up.", micros(&c.totals.lookupTime))
	gauge("nv_cache_insertion_duration", "Microseconds that requests waited for their responses to be kept.", micros(&c.totals.insertionTime))
	if c.local != nil {
		entries, evictions, used := c.local.usage()
		gauge("nv_cache_num_entries", "Responses in the cache.", float64(entries))
		gauge("nv_cache_num_evictions", "Responses dropped to make room.", float64(evictions))
		gauge("nv_cache_util", "The share of the cache that is in use, from 0 to 1.", float64(used)/float64(c.local.capacity))
	}
}
