package tune

import (
	"strings"
	"testing"

	"neso/internal/tune/result"
	"neso/internal/tune/search"
)

// measured is a trial of one model whose batches are as large as it may form.
func measured(batch int, throughput, p99 float64) *result.Trial {
	latency := result.Percentiles{P99: p99}
	return &result.Trial{
		Settings: []result.Settings{{Model: "m", MaxBatchSize: batch, DynamicBatching: batch > 0, Instances: 1}},
		Load:     map[string]int{"m": 100},
		Measurement: &result.Measurement{Throughput: throughput, Latency: latency, Models: []result.ModelMeasurement{
			{Model: "m", Throughput: throughput, Latency: &latency, MeanBatch: float64(max(batch, 1))},
		}},
	}
}

var within50ms = result.Goal{Objective: result.Throughput, Percentile: 99, LatencyBudgetMS: 50}

func TestDecide(t *testing.T) {
	crashed := measured(8, 0, 0)
	crashed.Measurement, crashed.Error = nil, "the server died"
	for _, c := range []struct {
		original, winner *result.Trial
		outcome          result.Outcome
		delivered        bool
		summary          string
	}{
		{measured(0, 100, 10), measured(8, 600, 40), result.Improved, true, "6.00 times the original's throughput: m computes 8 rows at a time in place of 1"},
		{measured(0, 100, 60), measured(8, 90, 40), result.Improved, true, "where the original has a p99 of 60 ms against a budget of 50 ms"},
		{crashed, measured(4, 90, 40), result.Improved, true, "where the original fails"},
		{measured(0, 100, 10), nil, result.Unchanged, false, "nothing that was tried is clearly better"},
		{measured(0, 100, 10), measured(8, 102, 40), result.Unchanged, false, "not clearly better when it was measured again, at 1.02 times"},
		{measured(0, 100, 10), measured(8, 600, 51), result.Unchanged, false, "had a p99 of 51 ms against a budget of 50 ms when it was measured again"},
		{measured(0, 100, 10), crashed, result.Unchanged, false, "failed when it was measured again: the server died"},
		{measured(0, 100, 90), measured(8, 100, 60), result.Impossible, true, "The nearest is batch 8, 1 instance, with a p99 of 60 ms"},
		{measured(0, 100, 60), measured(8, 900, 90), result.Impossible, false, "The nearest is the original, with a p99 of 60 ms"},
		{crashed, crashed, result.Impossible, false, "The original failed: the server died"},
	} {
		run := &result.Run{Goal: within50ms}
		decide(run, c.original, c.winner)
		if run.Outcome != c.outcome || (run.Winner != nil) != c.delivered || !strings.Contains(run.Summary, c.summary) {
			t.Errorf("got %s, winner %v, %q; want %s, %q", run.Outcome, run.Winner, run.Summary, c.outcome, c.summary)
		}
	}
}

func TestOneStallIsNoReasonToRetreat(t *testing.T) {
	within, over := *measured(8, 100, 45), *measured(8, 100, 130)
	for _, c := range []struct {
		turns         []result.Trial
		hurried, want bool
	}{
		{[]result.Trial{over}, false, false},
		{[]result.Trial{over}, true, true},
		{[]result.Trial{within}, true, false},
		{[]result.Trial{over, within, within}, true, false},
		{[]result.Trial{within, over, over}, false, true},
	} {
		if got := (&finalist{turns: c.turns}).missesBudget(within50ms, c.hurried); got != c.want {
			t.Errorf("%d turns, hurried %t: got %t", len(c.turns), c.hurried, got)
		}
	}
}

func TestOneLuckyTurnDoesNotDecide(t *testing.T) {
	f := &finalist{turns: []result.Trial{*measured(8, 900, 45), *measured(8, 100, 60), *measured(8, 110, 5)}}
	if m := f.typical(within50ms).Measurement; m.Throughput != 110 || m.Latency.P99 != 45 || m.Models[0].Latency.P99 != 45 {
		t.Errorf("of three turns got %+v, want the medians", m)
	}
	f.turns = f.turns[:2]
	if m := f.typical(within50ms).Measurement; m.Throughput != 100 || m.Latency.P99 != 60 {
		t.Errorf("of two turns got %+v, want the worse", m)
	}
}

func TestAClearLeadThatTheSearchDoubtsIsMeasuredAgain(t *testing.T) {
	rows := []result.Trial{*measured(0, 100, 10), *measured(2, 110, 20), *measured(32, 900, 70), *measured(4, 300, 30), *measured(8, 500, 40), *measured(16, 700, 40)}
	rows[0].Original = true
	evidence := make([]search.Trial, len(rows))
	evidence[5].Failed = true
	if got := challenger(within50ms, rows, evidence); got != &rows[4] {
		t.Errorf("got %v, want the fastest that is within the budget and not ruled out", got)
	}
	if got := challenger(within50ms, rows[:3], evidence); got != nil {
		t.Errorf("got %v, whose lead is within the noise", got)
	}
}

func TestLoadIsEasedToTheBudget(t *testing.T) {
	for p99, want := range map[float64]int{50: 100, 56.25: 80, 5000: 50} {
		if got := eased(within50ms, measured(8, 100, p99))["m"]; got != want {
			t.Errorf("at %v ms got %d clients, want %d", p99, got, want)
		}
	}
}

func TestAWinnersFailureUnderMoreLoadIsFound(t *testing.T) {
	batched := []result.Settings{{Model: "m", MaxBatchSize: 8}}
	rows := []result.Trial{
		{Number: 1, Settings: []result.Settings{{Model: "m"}}, Error: "another config's"},
		{Number: 2, Settings: batched, Measurement: &result.Measurement{}},
		{Number: 3, Settings: batched, Error: "it crashed"},
	}
	if got := failureOf(&rows[1], rows); got == nil || got.Number != 3 {
		t.Errorf("got %+v, want trial 3", got)
	}
	if got := failureOf(nil, rows); got != nil {
		t.Errorf("without a winner, got %+v", got)
	}
}
