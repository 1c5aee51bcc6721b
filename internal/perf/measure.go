package perf

import (
	"context"
	"errors"
	"time"
)

// ErrNoSuccess is returned when every request failed or went unanswered.
var ErrNoSuccess = errors.New("no request succeeded")

// Measure puts target under load.
func Measure(ctx context.Context, target Target, load Load, options Options) (Result, error) {
	return Result{}, errors.ErrUnsupported
}

// A Range is a series of load levels.
type Range struct {
	Start, End, Step float64
	Rates            bool
	Arrivals         Arrivals
	Threshold        time.Duration
	Binary           bool
}

// Check says why Sweep would refuse r.
func (r Range) Check() error { return nil }

// Sweep measures the levels of a Range.
func Sweep(ctx context.Context, target Target, levels Range, options Options, each func(Result)) ([]Result, error) {
	return nil, errors.ErrUnsupported
}

// A Scenario is the outcome of one of MLPerf's scenarios.
type Scenario struct {
	Name    string   `json:"name"`
	Best    *Result  `json:"best"`
	Summary string   `json:"summary"`
	Results []Result `json:"-"`
}

// Offline is MLPerf's Offline scenario.
func Offline(ctx context.Context, target Target, concurrency int, options Options, each func(Result)) (Scenario, error) {
	return Scenario{}, errors.ErrUnsupported
}

// Server is MLPerf's Server scenario.
func Server(ctx context.Context, target Target, options Options, each func(Result)) (Scenario, error) {
	return Scenario{}, errors.ErrUnsupported
}
