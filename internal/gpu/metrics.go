package gpu

import (
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"neso/internal/native/nvml"
)

func describe(name, help string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, []string{"gpu_uuid"}, nil)
}

var (
	utilization = describe("nv_gpu_utilization", "Share of the time in which the GPU ran a kernel, from 0 to 1.")
	memoryTotal = describe("nv_gpu_memory_total_bytes", "The GPU's memory.")
	memoryUsed  = describe("nv_gpu_memory_used_bytes", "The GPU's memory that all processes together hold.")
	powerUsage  = describe("nv_gpu_power_usage", "Watts that the card draws.")
	powerLimit  = describe("nv_gpu_power_limit", "Watts that the card may draw.")
	energy      = describe("nv_energy_consumption", "Joules that the card has used since the first scrape.")
)

// A sensor is a device as NVML knows it.
type sensor struct {
	ordinal int
	uuid    string
	// For a MIG slice, card is the whole, which alone knows of power.
	own, card nvml.Device
}

func sensorOf(d *Device) (s sensor, err error) {
	s.ordinal = d.Ordinal
	for _, prefix := range []string{"GPU-", "MIG-"} {
		s.uuid = prefix + d.UUID.String()
		if s.own, err = nvml.ByUUID(s.uuid); err == nil {
			break
		}
	}
	if s.card = s.own; err == nil {
		if whole, err := nvml.ByBusID(d.BusID); err == nil {
			s.card = whole
		}
	}
	return s, err
}

// sensors has no error where there is no card.
var sensors = sync.OnceValues(func() (all []sensor, failure error) {
	devices, _ := Devices()
	for _, d := range devices {
		if s, err := sensorOf(d); err != nil {
			failure = err
		} else {
			all = append(all, s)
		}
	}
	return all, failure
})

// MemoryOf returns the bytes that the processes hold together, by ordinal. It misses
// them if the driver numbers processes outside this one's PID namespace.
func MemoryOf(pids []int) map[int]int64 {
	all, _ := sensors()
	held := map[int]int64{}
	for _, s := range all {
		processes, _ := s.own.Processes() // what is not known is not reported
		for pid, bytes := range processes {
			if slices.Contains(pids, pid) {
				held[s.ordinal] += bytes
			}
		}
	}
	return held
}

type collector struct {
	interval time.Duration
	warn     func(error)

	mu          sync.Mutex
	last        []prometheus.Metric
	next        time.Time       // until then a scrape repeats the last
	firstJoules map[int]float64 // by ordinal
}

// NewCollector returns Triton's GPU metrics. It first looks for cards in a scrape, and
// asks them at most once an interval.
func NewCollector(interval time.Duration, log *slog.Logger) prometheus.Collector {
	var once sync.Once
	return &collector{interval: interval, firstJoules: map[int]float64{}, warn: func(err error) {
		once.Do(func() { log.Warn("a GPU has no metrics", "error", err) })
	}}
}

func (*collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{utilization, memoryTotal, memoryUsed, powerUsage, powerLimit, energy} {
		out <- desc
	}
}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if now := time.Now(); !now.Before(c.next) {
		all, err := sensors()
		if err != nil {
			c.warn(err)
		}
		c.last, c.next = c.last[:0], now.Add(c.interval)
		for _, s := range all {
			c.read(s)
		}
	}
	for _, metric := range c.last {
		out <- metric
	}
}

// read leaves out what a card cannot tell, as a MIG slice cannot its utilization.
func (c *collector) read(s sensor) {
	add := func(desc *prometheus.Desc, kind prometheus.ValueType, value float64) {
		c.last = append(c.last, prometheus.MustNewConstMetric(desc, kind, value, s.uuid))
	}
	for desc, gauge := range map[*prometheus.Desc]func() (float64, error){
		utilization: s.own.Utilization, powerUsage: s.card.Power, powerLimit: s.card.PowerLimit,
	} {
		if value, err := gauge(); err == nil {
			add(desc, prometheus.GaugeValue, value)
		}
	}
	if total, used, err := s.own.Memory(); err == nil {
		add(memoryTotal, prometheus.GaugeValue, float64(total))
		add(memoryUsed, prometheus.GaugeValue, float64(used))
	}
	if joules, err := s.card.Energy(); err == nil {
		if _, seen := c.firstJoules[s.ordinal]; !seen {
			c.firstJoules[s.ordinal] = joules
		}
		add(energy, prometheus.CounterValue, max(joules-c.firstJoules[s.ordinal], 0))
	}
}
