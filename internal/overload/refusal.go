package overload

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"neso/internal/infer"
)

// RetryAfter is how long a refused client is asked to wait.
const RetryAfter = time.Second

// logInterval is the least time between two records about one limit.
const logInterval = 10 * time.Second

// errOverloaded is in the chain of every refusal.
var errOverloaded = errors.New("the server is overloaded")

// IsRefusal reports whether err is for a limit that may have room after RetryAfter.
func IsRefusal(err error) bool { return errors.Is(err, errOverloaded) }

type limit int

const (
	connectionLimit limit = iota
	streamLimit
	memoryLimit
	timeLimit
	limitCount
)

var flags = [limitCount]string{"max-connections", "grpc-max-streams", "request-memory-budget", "client-timeout"}

// A tally counts one limit's refusals.
type tally struct {
	count      atomic.Uint64
	quietUntil atomic.Int64 // Unix nanoseconds
}

func (l *Limits) count(reached limit) {
	t := &l.tallies[reached]
	total, now, quiet := t.count.Add(1), time.Now(), t.quietUntil.Load()
	if now.UnixNano() >= quiet && t.quietUntil.CompareAndSwap(quiet, now.Add(logInterval).UnixNano()) {
		l.log.Warn("turning clients away at a limit", "flag", "--"+flags[reached], "total", total)
	}
}

func (l *Limits) refuse(reached limit, format string, most int64) error {
	l.count(reached)
	return infer.Errorf(infer.Unavailable, "%w: "+format+"; retry later, or raise --%s", errOverloaded, most, flags[reached])
}

// RefuseConnection returns the answer to a request on a surplus connection.
func (l *Limits) RefuseConnection() error {
	return l.refuse(connectionLimit, "it has its limit of %d connections open", int64(l.MaxConnections))
}

func (l *Limits) refuseStream() error {
	return l.refuse(streamLimit, "it has its limit of %d gRPC calls and streams open", int64(l.MaxStreams))
}

func (l *Limits) refuseBytes() error {
	l.lastShortage.Store(time.Now().UnixNano())
	return l.refuse(memoryLimit, "the requests under way hold their limit of %d bytes", l.MemoryBudget)
}

// TimedOut counts a client that is dropped for being slow.
func (l *Limits) TimedOut() { l.count(timeLimit) }

func descriptions() (refusals, used, most *prometheus.Desc) {
	label := []string{"limit"}
	return prometheus.NewDesc("neso_limit_refusals_total", "Requests refused and clients dropped, by the flag of the limit.", label, nil),
		prometheus.NewDesc("neso_limit_used", "Connections, streams or bytes in use, by the flag of their limit.", label, nil),
		prometheus.NewDesc("neso_limit_capacity", "The limit on connections, streams or bytes, by its flag.", label, nil)
}

// Describe implements prometheus.Collector.
func (l *Limits) Describe(out chan<- *prometheus.Desc) { prometheus.DescribeByCollect(l, out) }

// Collect implements prometheus.Collector.
func (l *Limits) Collect(out chan<- prometheus.Metric) {
	refusals, used, capacity := descriptions()
	for i, flag := range flags {
		out <- prometheus.MustNewConstMetric(refusals, prometheus.CounterValue, float64(l.tallies[i].count.Load()), flag)
	}
	gauges := func(of limit, now, most int64) {
		out <- prometheus.MustNewConstMetric(used, prometheus.GaugeValue, float64(now), flags[of])
		out <- prometheus.MustNewConstMetric(capacity, prometheus.GaugeValue, float64(most), flags[of])
	}
	gauges(connectionLimit, int64(l.connections.count()), int64(l.MaxConnections))
	gauges(streamLimit, l.streams.Load(), int64(l.MaxStreams))
	gauges(memoryLimit, l.bytes.Load(), l.MemoryBudget)
}
