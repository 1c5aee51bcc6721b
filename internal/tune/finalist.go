package tune

import (
	"cmp"
	"maps"
	"slices"

	"neso/internal/tune/result"
	"neso/internal/tune/search"
)

// A finalist is the original or the search's winner.
type finalist struct {
	search.Candidate
	name   string
	number int
	turns  []result.Trial
}

// missesBudget reports whether f is over the latency budget. One stall can spoil a turn,
// so that takes two of them, unless time is short.
func (f *finalist) missesBudget(goal result.Goal, hurried bool) bool {
	if f.failed() || goal.LatencyBudgetMS == 0 {
		return false
	}
	misses := 0
	for _, row := range f.turns {
		if !maps.Equal(eased(goal, &row), row.Load) {
			misses++
		}
	}
	return misses >= 2 || hurried && 2*misses >= len(f.turns)
}

func (f *finalist) failed() bool {
	return len(f.turns) > 0 && f.turns[len(f.turns)-1].Measurement == nil
}

// spread is the ratio of its highest throughput to its lowest.
func (f *finalist) spread() float64 {
	if f == nil || f.failed() {
		return 1
	}
	byThroughput := func(a, b result.Trial) int { return cmp.Compare(a.Measurement.Throughput, b.Measurement.Throughput) }
	return slices.MaxFunc(f.turns, byThroughput).Measurement.Throughput / slices.MinFunc(f.turns, byThroughput).Measurement.Throughput
}

// typical is the finalist's median turn in throughput, with the latencies of its median turn
// in latency. Of two it takes the worse. One failure makes it a failure.
func (f *finalist) typical(goal result.Goal) *result.Trial {
	if f == nil {
		return nil
	}
	row := f.turns[len(f.turns)-1]
	row.Number = f.number
	if f.failed() {
		return &row
	}
	median := func(badness func(*result.Measurement) float64) *result.Measurement {
		return slices.SortedFunc(slices.Values(f.turns), func(a, b result.Trial) int {
			return cmp.Compare(badness(a.Measurement), badness(b.Measurement))
		})[len(f.turns)/2].Measurement
	}
	m := *median(func(m *result.Measurement) float64 { return -m.Throughput })
	slow := median(func(m *result.Measurement) float64 { return m.Latency.At(goal.Percentile) })
	m.Latency, m.Models = slow.Latency, slices.Clone(m.Models)
	for i := range min(len(m.Models), len(slow.Models)) {
		m.Models[i].Latency = slow.Models[i].Latency
	}
	row.Measurement = &m
	return &row
}
