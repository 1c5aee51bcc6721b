package page

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"neso/internal/report"
	"neso/internal/tune/result"
)

// A metric is one quantity of a measurement, with the goal's limit on it.
type metric struct {
	name, title, unit string
	of                func(*result.Measurement) float64 // zero if it was not measured
	limit             float64                           // zero for none
	higherIsBetter    bool                              // as only throughput is
	limitIsPerModel   bool                              // so it cannot be drawn beside the total
}

func (p page) throughput() metric {
	return metric{
		name: "throughput", title: "Throughput", unit: "infer/s", limit: p.Goal.MinThroughput,
		higherIsBetter: true, limitIsPerModel: len(p.Models) > 1,
		of: func(m *result.Measurement) float64 { return m.Throughput },
	}
}

// latency is at the goal's percentile.
func (p page) latency() metric { return p.latencyAt(p.Goal.Percentile) }

func (p page) latencyAt(percentile int) metric {
	name := fmt.Sprintf("p%d latency", percentile)
	latency := metric{
		name: name, title: name, unit: "ms",
		of: func(m *result.Measurement) float64 { return m.Latency.At(percentile) },
	}
	if percentile == p.Goal.Percentile {
		latency.limit = p.Goal.LatencyBudgetMS
	}
	return latency
}

// costs are what a server takes from the machine.
func (p page) costs() []metric {
	return []metric{
		{
			name: "memory", title: "Memory", unit: "MiB", limit: float64(p.Goal.MemoryBudgetBytes) / mebibyte,
			of: func(m *result.Measurement) float64 { return float64(m.MemoryBytes) / mebibyte },
		},
		{
			name: "CPU use", title: "CPU use", unit: "cores",
			of: func(m *result.Measurement) float64 { return m.CPUCores },
		},
		{
			name: "GPU memory", title: "GPU memory", unit: "MiB",
			of: func(m *result.Measurement) float64 { return float64(m.GPUMemoryBytes) / mebibyte },
		},
		{
			name: "power", title: "Power", unit: "W", limit: p.Goal.PowerBudgetWatts,
			of: func(m *result.Measurement) float64 { return m.PowerWatts },
		},
	}
}

func (p page) metrics() []metric { return append([]metric{p.throughput(), p.latency()}, p.costs()...) }

// value is NaN, which charts leave out, if the trial is nil or has no such measurement.
func (m metric) value(t *result.Trial) float64 {
	if t == nil || t.Measurement == nil || m.of(t.Measurement) == 0 {
		return math.NaN()
	}
	return m.of(t.Measurement)
}

func (m metric) cell(t *result.Trial) string { return positive(m.value(t)) }

// positive leaves a cell empty for what was not measured.
func positive(v float64) string {
	if v > 0 {
		return report.Number(v)
	}
	return ""
}

func (m metric) column() report.Column {
	return report.Column{Title: m.title, Unit: m.unit, Numeric: true}
}

func (m metric) axis() report.Axis { return report.Axis{Label: m.title, Unit: m.unit} }

// missedBy reports whether t, which was measured, is beyond the limit.
func (m metric) missedBy(t *result.Trial) bool {
	if m.higherIsBetter {
		return t.Measurement.LeastThroughput() < m.limit
	}
	return m.limit > 0 && m.of(t.Measurement) > m.limit
}

// bound reads "at most 50 ms".
func (m metric) bound() string {
	side := "at most "
	if m.higherIsBetter {
		side = "at least "
	}
	limit := report.Number(m.limit)
	if strings.Contains(limit, ".") {
		// As the user typed it, not 50.0.
		limit = strconv.FormatFloat(m.limit, 'g', 6, 64)
	}
	if m.limitIsPerModel {
		return side + limit + " " + m.unit + " for each model"
	}
	return side + limit + " " + m.unit
}

func (m metric) limits(onY bool) []report.Limit {
	if m.limit == 0 || m.limitIsPerModel {
		return nil
	}
	return []report.Limit{{Label: m.title + " " + m.bound(), Value: m.limit, OnY: onY, Floor: m.higherIsBetter}}
}

// change reads "6.20×" or "−12%", and is empty unless both were measured.
func change(from, to float64) string {
	ratio := to / from
	percent := math.Round((ratio - 1) * 100)
	switch {
	case math.IsNaN(ratio):
		return ""
	case ratio >= 2 || ratio < 0.01:
		return report.Number(ratio) + "×"
	case percent > 0:
		return fmt.Sprintf("+%.0f%%", percent)
	case percent < 0:
		return fmt.Sprintf("−%.0f%%", -percent)
	}
	return "±0%"
}
