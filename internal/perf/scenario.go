package perf

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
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
	var bound string
	if concurrency == 0 {
		found, err := saturate(ctx, target, options)
		if err != nil {
			return scenario, err
		}
		if concurrency = found.concurrency; found.rising {
			bound = " Throughput was still rising at the most requests allowed in flight."
		}
	}
	s := series{target: target, options: options, each: each}
	result, err := s.measure(ctx, Load{Concurrency: concurrency})
	scenario.Results = s.results
	if result.Requests > 0 {
		scenario.Best = result
		scenario.Summary = fmt.Sprintf("%.1f samples/s%s at %v.%s", result.Throughput, tokenRate(result), result.Load, bound)
	}
	return scenario, err
}

func tokenRate(r *Result) string {
	if r.Tokens == nil {
		return ""
	}
	return fmt.Sprintf(" (%.1f tokens/s)", r.Tokens.OutputPerSecond)
}

// A saturation is what doubling the concurrency found.
type saturation struct {
	// The requests a second of a lone caller, and of the best number.
	serial, peak float64
	// concurrency is twice the best number if that does as well, so that work is always waiting.
	concurrency int
	// rising says that the best number was the last that Options.MaxInFlight allows.
	rising bool
}

// saturate doubles the concurrency, in short measurements, until twice running that has gained
// little or requests fail.
func saturate(ctx context.Context, target Target, options Options) (saturation, error) {
	const margin = 1.03
	probe := Options{Duration: time.Second, Timeout: options.Timeout, Progress: options.Progress}
	serial, err := Measure(ctx, target, Load{Concurrency: 1}, probe)
	if err != nil {
		return saturation{}, err
	}
	best, chosen, most := serial, 1, cmp.Or(options.MaxInFlight, DefaultMaxInFlight)
	for n := 2; n <= min(4*best.Concurrency, most); n *= 2 {
		result, err := Measure(ctx, target, Load{Concurrency: n}, probe)
		if err != nil && !errors.Is(err, ErrNoSuccess) {
			return saturation{}, err
		}
		if err != nil || result.Errors > 0 && serial.Errors == 0 {
			break
		}
		if result.Throughput > margin*best.Throughput {
			best, chosen = result, n
		} else if n == 2*best.Concurrency && margin*result.Throughput >= best.Throughput {
			chosen = n
		}
	}
	rising := best.Concurrency > 1 && 2*best.Concurrency > most
	return saturation{serial.RequestsPerSecond, best.RequestsPerSecond, chosen, rising}, nil
}

// What the Server scenario does unless told otherwise, and how close it gets.
const (
	serverPercentile = 99
	serverPrecision  = 0.03
	serverDuration   = 5 * time.Second
	// A rate goes on until it has enoughRequests, but past serverPatience only for serverRequests.
	serverPatience = time.Minute
	serverRequests = 100
)

// enoughRequests is how many it takes for five to lie beyond a percentile.
func enoughRequests(percentile float64) float64 { return math.Round(5 * 100 / (100 - percentile)) }

// forRate sets how long the Server scenario measures a rate, unless o says. It does not wait for
// stable windows, as a tail percentile of random arrivals seldom repeats within a few percent.
func (o Options) forRate(rate float64) Options {
	if o.RequestCount > 0 || o.Duration > 0 || o.Interval > 0 || o.Stability > 0 || o.MaxTrials > 0 {
		return o
	}
	o.Duration = serverDuration
	if o.WindowRequests == 0 {
		requests := max(min(enoughRequests(o.Percentile), rate*serverPatience.Seconds()), serverRequests)
		o.WindowRequests, o.AllowedMisses = int(requests), requests*(100-o.Percentile)/100
	}
	return o
}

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
	found, err := saturate(ctx, target, options)
	if err != nil {
		return scenario, err
	}

	s := series{target: target, each: each}
	scenario.Best, err = s.highestRate(ctx, options, found.serial, found.peak)
	scenario.Results = s.results
	goal := fmt.Sprintf("%g%% of requests within %v", options.Percentile, options.Limits)
	switch best := scenario.Best; {
	case best != nil && err != nil:
		scenario.Summary = fmt.Sprintf("The search did not finish. %v%s keeps %s.", best.Load, tokenRate(best), goal)
	case best != nil:
		scenario.Summary = fmt.Sprintf("%v%s is the highest rate that keeps %s.", best.Load, tokenRate(best), goal)
		if enough := enoughRequests(options.Percentile); float64(best.Requests) < enough {
			scenario.Summary += fmt.Sprintf(" That rests on %d requests, and a p%g needs about %.0f: measure for longer.", best.Requests, options.Percentile, enough)
		}
	case err == nil:
		lowest := s.results[len(s.results)-1]
		scenario.Summary = fmt.Sprintf("No rate keeps %s. At %v, the lowest tried, %.1f%% were, and p%g latency was %.4g ms.",
			goal, lowest.Load, 100*lowest.Goodput.Fraction, options.Percentile, lowest.JudgedLatencyMS)
	}
	return scenario, err
}

// highestRate bisects, given the requests a second of a lone caller and of the saturated server.
// It never tries more than the latter: a short run could pass at a rate that cannot be kept up.
func (s *series) highestRate(ctx context.Context, options Options, serial, peak float64) (best *Result, err error) {
	low, high := 0.0, min(peak, MaxRate)
	for high-low > serverPrecision*high {
		rate := max(threeDigits((low+high)/2), MinRate)
		s.options = options.forRate(rate)
		result, err := s.measure(ctx, Load{Rate: rate, Arrivals: Poisson})
		if err != nil {
			// Below its capacity, a server that serves nothing is broken and not just busy.
			return best, err
		}
		if result.Goodput.Fraction >= options.Percentile/100 && !result.Warned(Overloaded) {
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
