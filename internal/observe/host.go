package observe

import (
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

var (
	cpuUtilization = prometheus.NewDesc("nv_cpu_utilization", "Share of the machine's CPU time in use, from 0 to 1.", nil, nil)
	memoryTotal    = prometheus.NewDesc("nv_cpu_memory_total_bytes", "The machine's memory.", nil, nil)
	memoryUsed     = prometheus.NewDesc("nv_cpu_memory_used_bytes", "The machine's memory that is not available.", nil, nil)
)

// cpuTimes is the seconds that all CPUs have spent since boot.
type cpuTimes struct{ busy, total float64 }

// A hostCollector reports on the whole machine, as Triton does, not on this process.
type hostCollector struct {
	interval time.Duration

	mu          sync.Mutex
	last        cpuTimes
	next        time.Time // until then a scrape repeats the last figure
	utilization float64
}

func newHostCollector(interval time.Duration) *hostCollector {
	// A failure comes again in each scrape, which reports it.
	start, _ := readCPUTimes()
	return &hostCollector{interval: interval, last: start}
}

func (*hostCollector) Describe(out chan<- *prometheus.Desc) {
	out <- cpuUtilization
	out <- memoryTotal
	out <- memoryUsed
}

func (c *hostCollector) Collect(out chan<- prometheus.Metric) {
	if times, err := readCPUTimes(); err != nil {
		out <- prometheus.NewInvalidMetric(cpuUtilization, err)
	} else {
		out <- prometheus.MustNewConstMetric(cpuUtilization, prometheus.GaugeValue, c.update(times, time.Now()))
	}
	total, used, err := readMemory()
	if err != nil {
		out <- prometheus.NewInvalidMetric(memoryTotal, err)
		return
	}
	out <- prometheus.MustNewConstMetric(memoryTotal, prometheus.GaugeValue, float64(total))
	out <- prometheus.MustNewConstMetric(memoryUsed, prometheus.GaugeValue, float64(used))
}

// update returns the utilisation since the last sample, unless that is too recent
// for the kernel's coarse ticks to mean much.
func (c *hostCollector) update(times cpuTimes, now time.Time) float64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	if elapsed := times.total - c.last.total; elapsed > 0 && !now.Before(c.next) {
		c.utilization = min(1, max(0, (times.busy-c.last.busy)/elapsed))
		c.last, c.next = times, now.Add(c.interval)
	}
	return c.utilization
}
