package perf

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"testing"
	"time"
)

// The server answers 100 requests a second, so n callers each wait 10n ms.
func TestSweep(t *testing.T) {
	for _, c := range []struct {
		levels Range
		want   []float64
	}{
		{Range{Start: 1, End: 8, Step: 3}, []float64{1, 4, 7}},
		{Range{Start: 2, End: 2}, []float64{2}},
		{Range{Start: 1, Threshold: 35 * milli}, []float64{1, 2, 3, 4}},
		{Range{Start: 1, End: 32, Threshold: 115 * milli, Binary: true}, []float64{1, 32, 16, 8, 12, 10, 11}},
		{Range{Start: 4, End: 32, Threshold: milli, Binary: true}, []float64{4}},
		{Range{Start: 1, End: 4, Threshold: time.Second, Binary: true}, []float64{1, 4}},
		{Range{Start: 0.1, End: 0.3, Step: 0.1, Rates: true}, []float64{0.1, 0.2, 0.3}},
		{Range{Start: 40, Step: 50, Rates: true, Threshold: time.Hour}, []float64{40, 90, 140}},
	} {
		simulate(t, func(t *testing.T) {
			var got []float64
			results, err := Sweep(t.Context(), queue(1, 10*milli), c.levels, Options{Duration: time.Second}, func(r Result) {
				got = append(got, r.Rate+float64(r.Concurrency))
			})
			if err != nil || !slices.Equal(got, c.want) || len(results) != len(got) {
				t.Errorf("%+v measured %v, want %v; error %v", c.levels, got, c.want, err)
			}
		})
	}
}

func TestAnInterruptedSweepKeepsItsLevels(t *testing.T) {
	simulate(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		results, err := Sweep(ctx, fixed(10*milli), Range{Start: 1, End: 9}, Options{}, nil)
		if !errors.Is(err, context.DeadlineExceeded) || len(results) != 2 || !results[0].Stable || !results[1].Warned(Interrupted) {
			t.Errorf("%v: %+v", err, results)
		}
	})
}

func TestASweepEndsWhenTheServerStopsAnswering(t *testing.T) {
	simulate(t, func(t *testing.T) {
		results, err := Sweep(t.Context(), stalling(2*time.Second, time.Hour), Range{Start: 1, End: 9}, Options{}, nil)
		if err == nil || !strings.Contains(err.Error(), "stopped answering at concurrency 1") || len(results) != 1 || results[0].Requests == 0 {
			t.Errorf("%v: %+v", err, results)
		}
	})
}

func TestBadRangesAreRefused(t *testing.T) {
	for _, levels := range []Range{
		{},
		{Start: 1},
		{Start: 4, End: 2},
		{Start: 1.5, End: 2},
		{Start: 1, End: 1e9},
		{Start: 1, End: 2, Step: -1},
		{Start: 1, End: math.NaN(), Rates: true},
		{Start: 1, End: 2, Step: 1e-9, Rates: true},
		{Start: 1, End: 2, Binary: true},
		{Start: 1, Threshold: milli, Binary: true},
	} {
		if _, err := Sweep(t.Context(), nil, levels, Options{}, nil); err == nil {
			t.Errorf("accepted %+v", levels)
		}
	}
}

func TestOfflineSaturatesTheServer(t *testing.T) {
	for concurrency, want := range map[int]float64{0: 12 / 0.05, 2: 2 / 0.05} {
		simulate(t, func(t *testing.T) {
			scenario, err := Offline(t.Context(), queue(12, 50*milli), concurrency, Options{}, nil)
			if err != nil || len(scenario.Results) != 1 {
				t.Fatalf("%v: %+v", err, scenario)
			}
			near(t, "throughput", scenario.Best.Throughput, want, 2)
		})
	}
}

func TestOfflineKeepsWorkWaitingAndTellsOfItsBound(t *testing.T) {
	for instances, want := range map[int]string{
		1:  "20.0 samples/s at concurrency 2.",
		64: "160.0 samples/s at concurrency 8. Throughput was still rising at the most requests allowed in flight.",
	} {
		simulate(t, func(t *testing.T) {
			scenario, err := Offline(t.Context(), queue(instances, 50*milli), 0, Options{MaxInFlight: 8}, nil)
			if err != nil || scenario.Summary != want {
				t.Errorf("%v: %s", err, scenario.Summary)
			}
		})
	}
}

func TestServerRestsOnEnoughRequestsOrSaysSo(t *testing.T) {
	for service, thin := range map[time.Duration]bool{20 * milli: false, time.Second: true} {
		simulate(t, func(t *testing.T) {
			scenario, err := Server(t.Context(), queue(1, service), Options{Limits: Limits{Latency: 4 * service}}, nil)
			if err != nil {
				t.Fatal(err)
			}
			best := scenario.Best
			near(t, "throughput", best.Throughput, best.Rate, 3)
			if thin != (best.Requests < 500) || thin != strings.Contains(scenario.Summary, "a p99 needs about 500") {
				t.Errorf("%d requests: %s", best.Requests, scenario.Summary)
			}
			if !slices.ContainsFunc(scenario.Results, func(r Result) bool { return r.Requests < best.Requests }) {
				t.Error("no rate was cut short once it had failed")
			}
		})
	}
}

func TestServerDoesNotTakeADeadServerForABusyOne(t *testing.T) {
	simulate(t, func(t *testing.T) {
		s := queue(1, 10*milli)
		scenario, err := Server(t.Context(), s, Options{Limits: Limits{Latency: time.Second}}, func(Result) {
			s.answer = func(ctx context.Context, _ int, _ time.Duration) Outcome { return work(ctx, time.Hour) }
		})
		if !errors.Is(err, ErrNoSuccess) || len(scenario.Results) != 2 || !strings.HasPrefix(scenario.Summary, "The search did not finish. 50 requests/s") {
			t.Errorf("%v after %d rates: %s", err, len(scenario.Results), scenario.Summary)
		}
	})
}

// By Erlang, a request to an M/D/1 queue waits at most one service time with probability
// (1-ρ)e^ρ, which is 0.9 at ρ = 0.3917.
func TestServerFindsTheRateThatTheoryGives(t *testing.T) {
	simulate(t, func(t *testing.T) {
		options := Options{Limits: Limits{Latency: 20 * milli}, Percentile: 90, Duration: 2 * time.Minute}
		scenario, err := Server(t.Context(), queue(1, 10*milli), options, nil)
		if err != nil {
			t.Fatal(err)
		}
		near(t, "rate", scenario.Best.Rate, 39.17, 8)
	})
}

func TestServerStaysWithinCapacityWhateverTheLimit(t *testing.T) {
	simulate(t, func(t *testing.T) {
		scenario, err := Server(t.Context(), queue(1, 5*milli), Options{Limits: Limits{Latency: time.Hour}}, nil)
		if err != nil {
			t.Fatal(err)
		}
		if rate := scenario.Best.Rate; rate < 190 || rate > 200 {
			t.Errorf("rate is %v, and the capacity 200", rate)
		}
	})
}

func TestServerSaysWhenNoRateWillDo(t *testing.T) {
	simulate(t, func(t *testing.T) {
		for _, limit := range []time.Duration{9 * milli, 10 * milli} {
			s := queue(1, 10*milli)
			serve := s.answer
			s.answer = func(ctx context.Context, n int, at time.Duration) Outcome {
				defer work(ctx, time.Duration(n%2)*milli)
				return serve(ctx, n, at)
			}
			scenario, err := Server(t.Context(), s, Options{Limits: Limits{Latency: limit}}, nil)
			if err != nil || scenario.Best != nil || len(scenario.Results) > 6 ||
				!strings.HasPrefix(scenario.Summary, "No rate keeps 99% of requests within "+limit.String()) {
				t.Errorf("%v after %d rates: %s", err, len(scenario.Results), scenario.Summary)
			}
		}
		if _, err := Server(t.Context(), nil, Options{}, nil); err == nil {
			t.Error("ran without limits")
		}
	})
}
