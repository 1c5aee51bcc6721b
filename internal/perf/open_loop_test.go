package perf

import (
	"context"
	"math"
	"runtime"
	"testing"
	"time"

	"neso/internal/cpu"
)

func TestConstantArrivalsAreOnTime(t *testing.T) {
	simulate(t, func(t *testing.T) {
		s := delayed(func(n int, at time.Duration) time.Duration {
			if want := time.Duration(n) * time.Second / 300; (at - want).Abs() > 1 {
				t.Errorf("request %d came at %v, want %v", n, at, want)
			}
			return 25 * milli
		})
		r := measure(t, s, Load{Rate: 300}, Options{})
		near(t, "throughput", r.Throughput, 300, 0.001)
		near(t, "p99", r.Latency.P99, 25, 0)
		near(t, "callers", s.most, 8, 0)
		if !r.Stable || r.Arrivals != Constant {
			t.Errorf("result is %+v", r)
		}
	})
}

// By Pollaczek and Khinchine, requests to an M/D/1 queue wait ρ/2(1-ρ) service times.
func TestPoissonArrivalsQueueAsTheoryHasIt(t *testing.T) {
	simulate(t, func(t *testing.T) {
		r := measure(t, queue(1, 10*milli), Load{Rate: 50, Arrivals: Poisson}, Options{Interval: 2 * time.Minute})
		near(t, "throughput", r.Throughput, 50, 2)
		near(t, "mean", r.Latency.Mean, 15, 3)
	})
}

func TestAShortPoissonRunHasItsRate(t *testing.T) {
	for seed := range uint64(3) {
		for _, options := range []Options{{RequestCount: 100}, {Duration: 5 * time.Second}, {Interval: 2 * time.Second}} {
			simulate(t, func(t *testing.T) {
				options.Seed = seed
				r := measure(t, fixed(milli), Load{Rate: 20, Arrivals: Poisson}, options)
				near(t, "throughput", r.Throughput, 20, 6)
			})
		}
	}
}

// An exponential gap exceeds k times its mean with probability e^-k.
func TestPoissonGapsAreExponential(t *testing.T) {
	const count = 100_000
	load := Load{Rate: 1, Arrivals: Poisson}
	s := newSchedule(load, Options{RequestCount: 500}.withDefaults(load))
	var longer [4]int
	var last time.Duration
	for range count {
		next := s.advance()
		for k := range longer {
			if next-last >= time.Duration(k)*time.Second {
				longer[k]++
			}
		}
		last = next
	}
	for k, n := range longer {
		near(t, "longer gaps", n, count*math.Exp(-float64(k)), float64(k))
	}
}

func TestTheScatterOfArrivalsIsNotInstability(t *testing.T) {
	for seed := range uint64(20) {
		simulate(t, func(t *testing.T) {
			if r := measure(t, fixed(milli), Load{Rate: 30, Arrivals: Poisson}, Options{Seed: seed}); !r.Stable {
				t.Errorf("seed %d is not stable", seed)
			}
		})
	}
}

// A stall of 1 s in 10 delays a tenth of the requests, evenly from 0 to 1 s, even if they could
// not be sent until it was over.
func TestAStallIsNotHidden(t *testing.T) {
	for _, inFlight := range []int{1000, 20} {
		simulate(t, func(t *testing.T) {
			s := stalling(4*time.Second, 5*time.Second)
			r := measure(t, s, Load{Rate: 200}, Options{Warmup: -1, Duration: 10 * time.Second, MaxInFlight: inFlight})
			near(t, "p50", r.Latency.P50, 1, 0.1)
			near(t, "p95", r.Latency.P95, 500, 2)
			near(t, "p99", r.Latency.P99, 900, 1)
			near(t, "max", r.Latency.Max, 1001, 0)
			near(t, "lateness", r.Client.Lateness.Max, 0, 0)
			if s.most > inFlight {
				t.Errorf("%d requests were in flight", s.most)
			}
		})
	}
}

func TestAStallAtTheEndIsNotOverload(t *testing.T) {
	simulate(t, func(t *testing.T) {
		r := measure(t, stalling(900*milli, 1900*milli), Load{Rate: 100}, Options{Warmup: -1, Duration: time.Second})
		near(t, "p90", r.Latency.P90, 810, 2) // 100 of 190 requests are stalled
	})
}

func TestOverload(t *testing.T) {
	for _, inFlight := range []int{0, 4} {
		simulate(t, func(t *testing.T) {
			// Request n is due at 5n ms and answered at 10(n+1). The windows end at 3 s, when 600
			// were due, and the cool-down 1 s later, when 400 are answered.
			options := Options{Warmup: -1, MaxInFlight: inFlight, Limits: Limits{Latency: 505 * milli}}
			r := measure(t, queue(1, 10*milli), Load{Rate: 200}, options, Overloaded)
			near(t, "throughput", r.Throughput, 100, 0)
			near(t, "windows", len(r.Windows), 3, 0)
			near(t, "unanswered", r.Unanswered, 200, 1)
			near(t, "mean", r.Latency.Mean, (400*1007.5+200*1502.5)/600, 0.5)
			near(t, "goodput", r.Goodput.Fraction, 100.0/600, 0.5)
		})
	}
}

func TestOverloadIsToldFromAFullPipeline(t *testing.T) {
	for _, options := range []Options{{RequestCount: 400}, {Duration: 3 * time.Second}, {Duration: 3 * time.Second, Warmup: -1}} {
		simulate(t, func(t *testing.T) {
			measure(t, queue(1, 10*milli), Load{Rate: 150}, options, Overloaded)
			measure(t, fixed(time.Second), Load{Rate: 150}, options)
			measure(t, queue(1, 10*milli), Load{Rate: 80, Arrivals: Poisson}, options)
		})
	}
}

func TestAnAbsurdRateCostsNoMemory(t *testing.T) {
	simulate(t, func(t *testing.T) {
		r := measure(t, queue(1, 10*milli), Load{Rate: MaxRate}, Options{Warmup: -1, MaxInFlight: 2}, Overloaded)
		near(t, "unanswered", r.Unanswered, 3*MaxRate, 0.01)
		near(t, "p50", r.Latency.P50, 2500, 0.2)
	})
}

func TestTheGeneratorAdmitsToBeingTheBottleneck(t *testing.T) {
	simulate(t, func(t *testing.T) {
		s := fixed(20 * milli)
		s.connect = func(ctx context.Context, _ int) error { return work(ctx, 30*milli).Err }
		r := measure(t, s, Load{Rate: 1000}, Options{RequestCount: 500}, ClientBound)
		near(t, "lateness", r.Client.Lateness.Max, 30, 0)
		near(t, "latency", r.Latency.Max, 50, 0)

		began, cores := time.Now(), runtime.GOMAXPROCS(0)
		processCPU = func() time.Duration { return time.Duration(cores) * time.Since(began) }
		r = measure(t, fixed(10*milli), Load{Concurrency: 1}, Options{}, ClientBound)
		near(t, "cores", r.Client.CPUCores, float64(cores), 0)
	})
}

func TestTheGeneratorAdmitsToSharingBusyCores(t *testing.T) {
	cores := min(cpu.Limit(), runtime.GOMAXPROCS(0))
	for _, c := range []struct {
		own, others float64
		want        []WarningKind
	}{{0.4, 0.55, []WarningKind{ClientBound}}, {0.4, 0.2, nil}, {0.02, 0.98, nil}} {
		simulate(t, func(t *testing.T) {
			began := time.Now()
			used := func(share float64) time.Duration {
				return time.Duration(share * float64(cores) * float64(time.Since(began)))
			}
			processCPU = func() time.Duration { return used(c.own) }
			othersCPU = func() (int, time.Duration) { return cores, used(c.others) }
			measure(t, fixed(10*milli), Load{Concurrency: 1}, Options{}, c.want...)
		})
	}
}

func TestAStarvedGeneratorShowsInLatencyOutsideTheServer(t *testing.T) {
	for _, inServer := range []float64{1, 9} {
		for _, crowded := range []bool{false, true} {
			r := Result{Latency: Distribution{Mean: 10}, Server: &ServerSplit{Requests: 1, TotalMS: inServer}}
			if r.warnOfClient(crowded); r.Warned(ClientBound) != (crowded && inServer == 1) {
				t.Errorf("with %v of 10 ms in the server, and crowded %v: %v", inServer, crowded, r.Warnings)
			}
		}
	}
}
