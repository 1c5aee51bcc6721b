package perf

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// A Scenario is the outcome of one of MLPerf's scenarios.
type Scenario struct {
	Name string `json:"name"`
	// Best is nil if no load met the limits.
	Best *Result `json:"best"`
	// Summary is a sentence for the user.
	Summary string `json:"summary"`
	// Results has every level measured, in order.
	Results []Result `json:"-"`
}

// Offline measures the throughput of a server that always has work waiting. With a concurrency of
// zero it first finds one that saturates the server.
func Offline(ctx context.Context, target Target, concurrency int, options Options, each func(Result)) (Scenario, error) {
	scenario := Scenario{Name: "offline", Summary: "The measurement did not finish."}
	if err := options.Check(); err != nil {
		return scenario, err
	}
	if concurrency == 0 {
		_, peak, err := saturate(ctx, target, options)
		if err != nil {
			return scenario, err
		}
		concurrency = peak.Concurrency
	}
	s := series{target: target, options: options, each: each}
	result, err := s.measure(ctx, Load{Concurrency: concurrency})
	scenario.Results = s.results
	if result.Requests > 0 {
		scenario.Best = result
		scenario.Summary = fmt.Sprintf("%.1f samples/s%s with %d requests in flight.", result.Throughput, tokenRate(result), concurrency)
	}
	return scenario, err
}

func tokenRate(r *Result) string {
	if r.Tokens == nil {
		return ""
	}
	return fmt.Sprintf(" (%.1f tokens/s)", r.Tokens.OutputPerSecond)
}

// saturate doubles the concurrency, in short measurements, until twice running that has gained
// little or requests fail. It returns the results of one caller and of the best number.
func saturate(ctx context.Context, target Target, options Options) (serial, peak Result, err error) {
	probe := Options{Duration: time.Second, Timeout: options.Timeout, Progress: options.Progress}
	if serial, err = Measure(ctx, target, Load{Concurrency: 1}, probe); err != nil {
		return serial, peak, err
	}
	peak = serial
	for n := 2; n <= min(4*peak.Concurrency, cmp.Or(options.MaxInFlight, DefaultMaxInFlight)); n *= 2 {
		result, err := Measure(ctx, target, Load{Concurrency: n}, probe)
		if err != nil && !errors.Is(err, ErrNoSuccess) {
			return serial, peak, err
		}
		if err != nil || result.Errors > 0 && serial.Errors == 0 {
			break
		}
		if result.Throughput > 1.03*peak.Throughput {
			peak = result
		}
	}
	return serial, peak, nil
}

// What the Server scenario does unless told otherwise, and how close it gets.
const (
	serverPercentile = 99
	serverDuration   = 5 * time.Second
	serverRequests   = 100
	serverPrecision  = 0.03
)

// Server finds the highest rate of Poisson arrivals that the server keeps up with while
// Options.Percentile percent of requests, by default 99, succeed within Options.Limits. It is not
// an error if there is none.
func Server(ctx context.Context, target Target, options Options, each func(Result)) (Scenario, error) {
	scenario := Scenario{Name: "server", Summary: "The search did not finish."}
	if err := options.Check(); err != nil {
		return scenario, err
	}
	if options.Limits == (Limits{}) {
		return scenario, errors.New("the Server scenario needs a limit on latency, time to first token or time per token")
	}
	options.Percentile = cmp.Or(options.Percentile, serverPercentile)
	if options.RequestCount == 0 && options.Interval == 0 && options.Stability == 0 && options.MaxTrials == 0 {
		// A tail percentile of random arrivals seldom repeats within a few percent.
		options.Duration = cmp.Or(options.Duration, serverDuration)
		options.WindowRequests = cmp.Or(options.WindowRequests, serverRequests)
	}
	serial, peak, err := saturate(ctx, target, options)
	if err != nil {
		return scenario, err
	}

	s := series{target: target, options: options, each: each}
	scenario.Best, err = s.highestRate(ctx, serial.RequestsPerSecond, peak.RequestsPerSecond)
	scenario.Results = s.results
	goal := fmt.Sprintf("%g%% of requests within %v", options.Percentile, options.Limits)
	switch best := scenario.Best; {
	case best != nil && err != nil:
		scenario.Summary = fmt.Sprintf("The search did not finish. %v%s keeps %s.", best.Load, tokenRate(best), goal)
	case best != nil:
		scenario.Summary = fmt.Sprintf("%v%s is the highest rate that keeps %s.", best.Load, tokenRate(best), goal)
	case err == nil:
		lowest := s.results[len(s.results)-1]
		scenario.Summary = fmt.Sprintf("No rate keeps %s. At %v, the lowest tried, %.1f%% were, and p%g latency was %.4g ms.",
			goal, lowest.Load, 100*lowest.Goodput.Fraction, options.Percentile, lowest.JudgedLatencyMS)
	}
	return scenario, err
}

// highestRate bisects, given the requests a second of a lone caller and of the saturated server.
// It never tries more than the latter: a short run could pass at a rate that cannot be kept up.
func (s *series) highestRate(ctx context.Context, serial, peak float64) (best *Result, err error) {
	low, high := 0.0, min(peak, MaxRate)
	for high-low > serverPrecision*high {
		rate := max(threeDigits((low+high)/2), MinRate)
		result, err := s.measure(ctx, Load{Rate: rate, Arrivals: Poisson})
		if err != nil && !errors.Is(err, ErrNoSuccess) {
			return best, err
		}
		if result.Goodput.Fraction >= s.options.Percentile/100 && !result.Warned(Overloaded) {
			low, best = rate, result
			continue
		}
		high = rate
		// Far below a lone caller's rate requests hardly meet, so a lower one would do no better.
		hopeless := rate < serial/32 || rate < serial && result.Goodput.Fraction == 0 || rate == MinRate
		if best == nil && hopeless {
			break
		}
	}
	return best, nil
}

func threeDigits(x float64) float64 {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(x, 'g', 3, 64), 64)
	return rounded
}

func (l Limits) String() string {
	var parts []string
	add := func(limit time.Duration, of string) {
		if limit > 0 {
			parts = append(parts, limit.String()+of)
		}
	}
	add(l.Latency, "")
	add(l.FirstToken, " to the first token")
	add(l.PerToken, " a token")
	return strings.Join(parts, " and ")
}
