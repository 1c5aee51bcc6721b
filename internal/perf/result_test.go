package perf

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

// talking streams 11 tokens: the first after 100 ms, and the rest 10 ms apart, or 30 ms in every
// fourth answer. Its statistics are of an ensemble with one member, which batches in fours.
func talking() *simulation {
	var answered atomic.Int64
	return &simulation{
		answer: func(ctx context.Context, n int, _ time.Duration) Outcome {
			work(ctx, 100*milli)
			o := Outcome{FirstResponse: time.Now(), Responses: 11, PromptTokens: 50, CachedTokens: 20, OutputTokens: 11}
			gap := 10 * milli
			if n%4 == 3 {
				gap = 30 * milli
			}
			for range 10 {
				work(ctx, gap)
				o.Gaps = append(o.Gaps, gap)
			}
			answered.Add(1)
			return o
		},
		statistics: func() (*ServerStatistics, error) {
			n := 1000 + answered.Load()
			count, each := uint64(n), time.Duration(n)*milli
			member := ServerStatistics{
				Model: "inner", Version: "2", Requests: count, Rows: count, Executions: count / 4,
				Total: 15 * each, Queue: 8 * each, ComputeInput: each, ComputeInfer: 4 * each, ComputeOutput: 2 * each,
			}
			return &ServerStatistics{
				Model: "outer", Version: "1", Requests: count, Rows: count, Executions: count, CacheHits: count / 2,
				Total: 20 * each, Members: []ServerStatistics{member},
			}, nil
		},
	}
}

// The file's figures were worked out from talking's description. Its names are released.
func TestTheJSONOfALanguageModel(t *testing.T) {
	want, err := os.ReadFile("testdata/result.json")
	if err != nil {
		t.Fatal(err)
	}
	simulate(t, func(t *testing.T) {
		r := measure(t, talking(), Load{Concurrency: 1}, Options{RequestCount: 8, Limits: Limits{PerToken: 20 * milli}})
		got, _ := json.Marshal(r)
		var documents [2]any
		if err := errors.Join(json.Unmarshal(want, &documents[0]), json.Unmarshal(got, &documents[1])); err != nil {
			t.Fatal(err)
		}
		threeDigits := cmp.Comparer(func(a, b float64) bool { return max(a, b) <= 1.001*min(a, b) })
		if diff := cmp.Diff(documents[0], documents[1], threeDigits); diff != "" {
			t.Error(diff)
		}
	})
}

func TestEachLimitBoundsGoodput(t *testing.T) {
	for limits, want := range map[Limits]float64{
		{FirstToken: 100 * milli}: 1, {FirstToken: 99 * milli}: 0, {Latency: 399 * milli}: 0.75,
		{PerToken: 30 * milli}: 1, {PerToken: 9 * milli, Latency: time.Hour}: 0,
	} {
		simulate(t, func(t *testing.T) {
			r := measure(t, talking(), Load{Concurrency: 1}, Options{RequestCount: 8, Limits: limits})
			near(t, limits.String(), r.Goodput.Fraction, want, 0)
		})
	}
	simulate(t, func(t *testing.T) {
		options := Options{RequestCount: 1, Limits: Limits{FirstToken: milli, PerToken: milli}}
		r := measure(t, fixed(2*milli), Load{Concurrency: 1}, options, UnusedLimit)
		near(t, "goodput of an answer in one piece", r.Goodput.Fraction, 0, 0)
	})
}

func TestTheFirstTokenIsTimedFromWhenTheRequestWasDue(t *testing.T) {
	simulate(t, func(t *testing.T) {
		// The third is due at 20 ms, and sent at 400.
		r := measure(t, talking(), Load{Rate: 100}, Options{RequestCount: 3, MaxInFlight: 1})
		near(t, "time to first token", r.Tokens.FirstToken.Max, 480, 0)
	})
}

func TestStatisticsCoverTheReportedWindows(t *testing.T) {
	simulate(t, func(t *testing.T) {
		r := measure(t, talking(), Load{Concurrency: 1}, Options{WindowRequests: 8})
		near(t, "requests", r.Server.Requests, float64(r.Requests), 0)
	})
}

func TestUnusableStatisticsAreAWarning(t *testing.T) {
	left := uint64(100)
	for _, statistics := range []func() (*ServerStatistics, error){
		func() (*ServerStatistics, error) { return nil, errors.New("forbidden") },
		func() (*ServerStatistics, error) { left--; return &ServerStatistics{Requests: left}, nil },
	} {
		simulate(t, func(t *testing.T) {
			s := fixed(10 * milli)
			s.statistics = statistics
			if r := measure(t, s, Load{Concurrency: 1}, Options{}, NoStatistics); r.Server != nil {
				t.Errorf("split is %+v", r.Server)
			}
		})
	}
}
