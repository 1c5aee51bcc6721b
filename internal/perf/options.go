package perf

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"time"
)

// Arrivals is how an open loop spaces its requests.
type Arrivals string

// The empty Arrivals is Constant.
const (
	Constant Arrivals = "constant"
	Poisson  Arrivals = "poisson"
)

// A Load is one level of load. Set Concurrency or Rate.
type Load struct {
	// Concurrency makes a closed loop: so many callers, each sending when its last answer has come.
	Concurrency int `json:"concurrency,omitempty"`
	// Rate makes an open loop: so many requests a second, whatever the server does.
	Rate     float64  `json:"request_rate,omitempty"`
	Arrivals Arrivals `json:"arrivals,omitempty"`
}

// Bounds on a Load, which keep a slip of the finger from exhausting the machine.
const (
	MaxConcurrency = 1 << 16
	MinRate        = 1e-3
	MaxRate        = 1e7
)

func (l Load) open() bool { return l.Rate != 0 }

func (l Load) String() string {
	if l.open() {
		return fmt.Sprintf("%.6g requests/s", l.Rate)
	}
	return fmt.Sprintf("concurrency %d", l.Concurrency)
}

// Check says why Measure would refuse l.
func (l Load) Check() error {
	switch {
	case l.open() && l.Concurrency != 0:
		return errors.New("a load has a concurrency or a request rate, not both")
	case l.open() && !(l.Rate >= MinRate && l.Rate <= MaxRate):
		return fmt.Errorf("the request rate is %g; it must be from %g to %.0f", l.Rate, MinRate, MaxRate)
	case !l.open() && (l.Concurrency < 1 || l.Concurrency > MaxConcurrency):
		return fmt.Errorf("the concurrency is %d; it must be from 1 to %d", l.Concurrency, MaxConcurrency)
	case l.Arrivals != "" && l.Arrivals != Constant && l.Arrivals != Poisson:
		return fmt.Errorf("arrivals are %q; they must be %s or %s", l.Arrivals, Constant, Poisson)
	}
	return nil
}

// Limits are what a request must meet to be good. Zero is no limit.
type Limits struct {
	Latency time.Duration
	// FirstToken limits the time to the first token, or to any stream's first response.
	FirstToken time.Duration
	// PerToken limits a request's mean time for each token after the first.
	PerToken time.Duration
}

// Defaults of Options.
const (
	DefaultWarmup         = 500 * time.Millisecond
	DefaultInterval       = time.Second
	DefaultWindowRequests = 10
	DefaultStability      = 10.0
	DefaultMaxTrials      = 10
	DefaultMaxInFlight    = 1024
	DefaultTimeout        = 2 * time.Minute
)

// Options say how long to measure. The zero value measures until stable.
type Options struct {
	// The warm-up lasts for Warmup and until WarmupRequests have been answered: by default one for
	// each caller of a closed loop, or one in an open loop. A negative Warmup is none.
	Warmup         time.Duration
	WarmupRequests int

	// A window lasts for Interval, and then until it holds WindowRequests answers and one for each
	// caller of a closed loop.
	Interval       time.Duration
	WindowRequests int
	// Stability is by how many percent the last three windows may differ.
	Stability float64
	// MaxTrials is the most windows to measure.
	MaxTrials int
	// Percentile is the latency that stability and a sweep's threshold go by, such as 95. Zero is
	// the mean.
	Percentile float64

	// RequestCount sends exactly so many requests instead of measuring windows. There is no
	// warm-up unless Warmup or WarmupRequests asks for one.
	RequestCount int
	// Duration measures for so long instead, or until there is an answer for each caller of a
	// closed loop. The warm-up is by default a quarter of it, if that is less than DefaultWarmup.
	Duration time.Duration

	// MaxInFlight bounds an open loop. Requests beyond it wait, and the wait is part of their latency.
	MaxInFlight int
	// Timeout ends the measurement when requests have waited so long without any being answered.
	Timeout time.Duration
	// Limits, if any is set, make the Result report goodput.
	Limits Limits
	// AllowedMisses, if positive, waives WindowRequests once more answers than that were not good.
	AllowedMisses float64
	// Seed chooses the Poisson arrivals.
	Seed uint64
	// Progress is called a few times a second, on the goroutine that called Measure.
	Progress func(Progress)
}

// Progress is the state of a measurement under way.
type Progress struct {
	Load Load
	// Window counts from 1. It is 0 during the warm-up.
	Window  int
	Elapsed time.Duration
	// The rest is of the current window so far.
	Requests, Errors int64
	Throughput       float64
	MeanLatency      time.Duration
}

// Check says why Measure would refuse o.
func (o Options) Check() error {
	switch {
	case o.RequestCount > 0 && o.Duration > 0:
		return errors.New("measure a number of requests or a duration, not both")
	case min(o.WarmupRequests, o.WindowRequests, o.MaxTrials, o.RequestCount, o.MaxInFlight) < 0:
		return errors.New("a number of requests or trials cannot be negative")
	case min(o.Interval, o.Duration, o.Timeout, o.Limits.Latency, o.Limits.FirstToken, o.Limits.PerToken) < 0:
		return errors.New("an interval, duration, timeout or limit cannot be negative")
	case o.MaxInFlight > MaxConcurrency:
		return fmt.Errorf("%d requests in flight are too many; the most is %d", o.MaxInFlight, MaxConcurrency)
	case !(o.Stability >= 0) || math.IsInf(o.Stability, 0):
		return fmt.Errorf("the stability percentage is %g; it must be a positive number", o.Stability)
	case !(o.Percentile >= 0 && o.Percentile < 100):
		return fmt.Errorf("the percentile is %g; it must be above 0 and below 100", o.Percentile)
	}
	return nil
}

func (o Options) withDefaults(load Load) Options {
	switch {
	case o.Warmup < 0:
		o.Warmup = 0
	case o.RequestCount == 0:
		o.Warmup = cmp.Or(o.Warmup, min(DefaultWarmup, cmp.Or(o.Duration/4, DefaultWarmup)))
		o.WarmupRequests = cmp.Or(o.WarmupRequests, load.Concurrency, 1)
	}
	if o.RequestCount > 0 {
		o.MaxTrials = 1
	}
	if o.Duration > 0 {
		o.Interval, o.MaxTrials = o.Duration, 1
		o.WindowRequests = cmp.Or(o.WindowRequests, 1)
	}
	o.Interval = cmp.Or(o.Interval, DefaultInterval)
	o.WindowRequests = max(cmp.Or(o.WindowRequests, DefaultWindowRequests), load.Concurrency)
	o.Stability = cmp.Or(o.Stability, DefaultStability)
	o.MaxTrials = cmp.Or(o.MaxTrials, DefaultMaxTrials)
	o.MaxInFlight = cmp.Or(o.MaxInFlight, DefaultMaxInFlight)
	o.Timeout = cmp.Or(o.Timeout, DefaultTimeout)
	return o
}
