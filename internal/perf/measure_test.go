package perf

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"
)

func TestAClosedLoopObeysLittlesLaw(t *testing.T) {
	simulate(t, func(t *testing.T) {
		var windows []int
		options := Options{Progress: func(p Progress) { windows = append(windows, p.Window) }}
		r := measure(t, queue(2, 10*milli), Load{Concurrency: 8}, options)
		near(t, "throughput", r.Throughput, 200, 0)
		near(t, "mean", r.Latency.Mean, 40, 0)
		near(t, "p99", r.Latency.P99, 40, 0)
		near(t, "deviation", r.Latency.StdDev, 0, 0)
		if !r.Stable || len(r.Windows) != 3 || r.Stream != nil || r.Tokens != nil || r.Goodput != nil || r.Server != nil {
			t.Errorf("result is %+v", r)
		}
		if windows[0] != 0 || windows[len(windows)-1] != 3 {
			t.Errorf("progress went through windows %v", windows)
		}
	})
}

func TestPercentiles(t *testing.T) {
	simulate(t, func(t *testing.T) {
		s := delayed(func(n int, _ time.Duration) time.Duration { return time.Duration(n+1) * milli })
		r := measure(t, s, Load{Concurrency: 7}, Options{RequestCount: 1000, Percentile: 75})
		for want, got := range map[float64]float64{
			1: r.Latency.Min, 500: r.Latency.P50, 500.5: r.Latency.Mean, 750: r.JudgedLatencyMS, 900: r.Latency.P90,
			950: r.Latency.P95, 990: r.Latency.P99, 999: r.Latency.P999, 1000: r.Latency.Max, 1000 / math.Sqrt(12): r.Latency.StdDev,
		} {
			near(t, "latency", got, want, 0.1)
		}
	})
}

func TestARequestCountIsExact(t *testing.T) {
	for _, load := range []Load{{Concurrency: 3}, {Concurrency: 50}, {Rate: 100}, {Rate: 100, Arrivals: Poisson}} {
		simulate(t, func(t *testing.T) {
			s := fixed(30 * milli)
			r := measure(t, s, load, Options{RequestCount: 20, WarmupRequests: 5})
			if s.calls != 25 || r.Requests != 20 {
				t.Errorf("%v: sent %d and counted %d, want 25 and 20", load, s.calls, r.Requests)
			}
		})
	}
}

func TestAShortMeasurementOfBatchesIsRight(t *testing.T) {
	simulate(t, func(t *testing.T) {
		began := time.Now()
		r := measure(t, fixed(70*milli), Load{Concurrency: 64}, Options{Duration: 400 * milli})
		near(t, "throughput", r.Throughput, 64/0.07, 0)
		if took := time.Since(began); took > 800*milli {
			t.Errorf("took %v", took)
		}
	})
}

func TestWindowsStretchForASlowModel(t *testing.T) {
	for _, load := range []Load{{Concurrency: 1}, {Rate: 1.0 / 7}} {
		simulate(t, func(t *testing.T) {
			r := measure(t, fixed(7*time.Second), load, Options{})
			near(t, "throughput", r.Throughput, 1.0/7, 0.001)
			near(t, "requests", r.Requests, 3*DefaultWindowRequests, 0)
		})
	}
}

func TestSettlingIsLeftOutButALaterStallIsNot(t *testing.T) {
	simulate(t, func(t *testing.T) {
		cold := delayed(func(_ int, at time.Duration) time.Duration {
			if at < time.Second {
				return 20 * milli
			}
			return milli
		})
		r := measure(t, cold, Load{Concurrency: 1}, Options{}, LeftOut)
		if !r.Stable || r.Windows[0].Reported || r.Latency.Max != 1 || r.Windows[0].MaxLatencyMS != 20 {
			t.Errorf("cold server: %+v", r)
		}
		for _, at := range []time.Duration{800 * milli, 1800 * milli} {
			if r := measure(t, stalling(at, at+500*milli), Load{Concurrency: 1}, Options{}); !r.Stable || r.Latency.Max != 501 {
				t.Errorf("stall at %v: %+v", at, r)
			}
		}
	})
}

func TestAServerThatKeepsSlowingIsNotStable(t *testing.T) {
	slowing := func(_ int, at time.Duration) time.Duration { return at / 50 }
	simulate(t, func(t *testing.T) {
		s := delayed(func(n int, at time.Duration) time.Duration { return milli + slowing(n, at) })
		r := measure(t, s, Load{Concurrency: 1}, Options{MaxTrials: 5}, Unstable)
		if r.Stable || len(r.Windows) != 5 || !r.Windows[0].Reported {
			t.Errorf("result is %+v", r)
		}
		s = delayed(func(n int, at time.Duration) time.Duration { return milli + slowing(n, at) })
		if r := measure(t, s, Load{Concurrency: 1}, Options{MaxTrials: 5, Stability: 300}); !r.Stable {
			t.Error("not stable within 300%")
		}
	})
}

func TestRequestsInFlightAtTheEndAreCounted(t *testing.T) {
	oneTakes := func(delay time.Duration) *simulation {
		return delayed(func(n int, _ time.Duration) time.Duration {
			if n == 99 { // sent at 490 ms
				return delay
			}
			return 10 * milli
		})
	}
	options := Options{Warmup: -1, Duration: time.Second}
	simulate(t, func(t *testing.T) {
		r := measure(t, oneTakes(900*milli), Load{Concurrency: 2}, options)
		near(t, "the late answer", r.Latency.Max, 900, 0)

		r = measure(t, oneTakes(time.Hour), Load{Concurrency: 2}, options, TimedOut)
		near(t, "unanswered", r.Unanswered, 1, 0)
		near(t, "its wait", r.Latency.Max, 1510, 1)
		near(t, "errors", r.Errors, 0, 0)
	})
}

func TestAServerThatStopsAnsweringTimesOut(t *testing.T) {
	simulate(t, func(t *testing.T) {
		options := Options{Timeout: 5 * time.Second}
		r := measure(t, stalling(time.Second, time.Hour), Load{Concurrency: 2}, options, TimedOut)
		near(t, "unanswered", r.Unanswered, 2, 0)
		near(t, "longest wait", r.Latency.Max, 5000, 5)

		if _, err := try(t.Context(), t, fixed(time.Hour), Load{Rate: 10}, options); !errors.Is(err, ErrNoSuccess) {
			t.Errorf("error is %v", err)
		}
	})
}

func TestAnInterruptReturnsWhatWasMeasured(t *testing.T) {
	for _, load := range []Load{{Concurrency: 4}, {Rate: 400}} {
		simulate(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), 2001*milli)
			defer cancel()
			began := time.Now()
			r, err := try(ctx, t, fixed(10*milli), load, Options{})
			if !errors.Is(err, context.DeadlineExceeded) || time.Since(began) != 2001*milli || r.Errors+r.Unanswered != 0 {
				t.Errorf("%v after %v: %+v", err, time.Since(began), r)
			}
			wantWarnings(t, r, Interrupted)
			near(t, "throughput", r.Throughput, 400, 1)
		})
	}
}

func failing(fail func(n int) error) *simulation {
	return &simulation{answer: func(ctx context.Context, n int, _ time.Duration) Outcome {
		work(ctx, milli)
		return Outcome{Err: fail(n), Rows: 8}
	}}
}

func TestErrorsAreGroupedAndBounded(t *testing.T) {
	simulate(t, func(t *testing.T) {
		s := failing(func(n int) error {
			switch n % 10 {
			case 0, 1:
				return errors.New("queue is full")
			case 2:
				return fmt.Errorf("request %d: %s", n, strings.Repeat("é", 5000))
			}
			return nil
		})
		r := measure(t, s, Load{Concurrency: 1}, Options{RequestCount: 1000, Limits: Limits{Latency: milli}})
		near(t, "requests/s", r.RequestsPerSecond, 700, 0)
		near(t, "rows/s", r.Throughput, 8*700, 0)
		near(t, "errors", r.Errors, 300, 0)
		near(t, "goodput", r.Goodput.Fraction, 0.7, 0)
		got := r.ErrorMessages
		if len(got) != mostMessages+1 || got[0] != (ErrorCount{"queue is full", 200}) ||
			got[1] != (ErrorCount{otherMessages, 85}) || len(got[2].Message) > longestMessage+3 {
			t.Errorf("messages are %.50v", got)
		}
	})
}

func TestFailuresEndTheRunOnlyIfNothingSucceeds(t *testing.T) {
	refused := errors.New("refused")
	simulate(t, func(t *testing.T) {
		r, err := try(t.Context(), t, failing(func(int) error { return refused }), Load{Concurrency: 2}, Options{})
		if !errors.Is(err, ErrNoSuccess) || !errors.Is(err, refused) || r.Seconds != 0.5 {
			t.Errorf("%v after %v s", err, r.Seconds)
		}

		measure(t, failing(func(n int) error { return map[int]error{0: refused}[n] }), Load{Concurrency: 2}, Options{}, LeftOut)

		oneAtATime := make(chan struct{}, 1)
		s := &simulation{answer: func(ctx context.Context, _ int, _ time.Duration) Outcome {
			select {
			case oneAtATime <- struct{}{}:
				defer func() { <-oneAtATime }()
				return work(ctx, 2*time.Second)
			default:
				work(ctx, 7*milli)
				return Outcome{Err: refused}
			}
		}}
		r = measure(t, s, Load{Concurrency: 2}, Options{Duration: time.Second})
		near(t, "latency of those accepted", r.Latency.Mean, 2000, 0)
	})
}

func TestACallerThatCannotBeMade(t *testing.T) {
	refused := errors.New("refused")
	third := func(_ context.Context, n int) error { return map[int]error{2: refused}[n] }
	simulate(t, func(t *testing.T) {
		s := fixed(50 * milli)
		s.connect = third
		if _, err := try(t.Context(), t, s, Load{Concurrency: 5}, Options{}); !errors.Is(err, refused) {
			t.Errorf("error is %v", err)
		}

		s = fixed(50 * milli)
		s.connect = third
		r := measure(t, s, Load{Rate: 100}, Options{RequestCount: 100})
		near(t, "errors of an open loop", r.Errors, 1, 0)

		s.connect = func(ctx context.Context, _ int) error { return work(ctx, time.Hour).Err }
		if _, err := try(t.Context(), t, s, Load{Concurrency: 1}, Options{}); err == nil || !strings.Contains(err.Error(), "2m0s") {
			t.Errorf("error is %v", err)
		}
	})
}

func TestBadLoadsAndOptionsAreRefused(t *testing.T) {
	for _, load := range []Load{
		{},
		{Concurrency: -1},
		{Concurrency: 1 << 20},
		{Concurrency: 1, Rate: 1},
		{Rate: -1},
		{Rate: math.NaN()},
		{Rate: math.Inf(1)},
		{Rate: 1, Arrivals: "gamma"},
	} {
		if _, err := Measure(t.Context(), nil, load, Options{}); err == nil {
			t.Errorf("accepted %#v", load)
		}
	}
	for _, options := range []Options{
		{RequestCount: 1, Duration: 1},
		{MaxTrials: -1},
		{Interval: -1},
		{MaxInFlight: 1 << 20},
		{Stability: math.NaN()},
		{Percentile: 100},
		{Limits: Limits{PerToken: -1}},
	} {
		if _, err := Measure(t.Context(), nil, Load{Concurrency: 1}, options); err == nil {
			t.Errorf("accepted %+v", options)
		}
	}
}

type instant struct{ simulation }

func (s *instant) NewCaller(context.Context) (Caller, error) { return s, nil }
func (*instant) Call(context.Context) Outcome                { return Outcome{} }

// BenchmarkOverhead is the generator's own time for each request.
func BenchmarkOverhead(b *testing.B) {
	for _, load := range []Load{{Concurrency: 1}, {Concurrency: 64}, {Rate: MaxRate}} {
		b.Run(load.String(), func(b *testing.B) {
			b.ReportAllocs()
			if _, err := Measure(b.Context(), &instant{}, load, Options{RequestCount: b.N}); err != nil {
				b.Fatal(err)
			}
		})
	}
}

// BenchmarkPacing reports how late an open loop sends.
func BenchmarkPacing(b *testing.B) {
	r, err := Measure(b.Context(), &instant{}, Load{Rate: 2000}, Options{RequestCount: b.N})
	if err != nil {
		b.Fatal(err)
	}
	b.ReportMetric(1000*r.Client.Lateness.P50, "p50-µs")
	b.ReportMetric(1000*r.Client.Lateness.P99, "p99-µs")
}
