package perf

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// ErrNoSuccess is returned when every request failed or went unanswered.
var ErrNoSuccess = errors.New("no request succeeded")

const (
	progressEvery = 200 * time.Millisecond
	stopGrace     = time.Second
)

// Measure puts target under load and reports how it did. Failed requests are part of the Result,
// and an error only if none succeeded. If ctx ends, Measure returns what it has measured together
// with ctx's error.
func Measure(ctx context.Context, target Target, load Load, options Options) (Result, error) {
	if err := errors.Join(load.Check(), options.Check()); err != nil {
		return Result{}, err
	}
	if !load.open() {
		load.Arrivals = ""
	} else if load.Arrivals == "" {
		load.Arrivals = Constant
	}
	options = options.withDefaults(load)
	if options.RequestCount > 0 {
		if result, err := warmUpApart(ctx, target, load, options); err != nil {
			return result, err
		}
		options.Warmup, options.WarmupRequests = 0, 0
	}

	setup, cancel := context.WithTimeout(ctx, options.Timeout)
	connections, err := connectAll(setup, target, max(load.Concurrency, 1))
	cancel()
	if err != nil {
		if ctx.Err() != nil {
			err = ctx.Err()
		} else if errors.Is(setup.Err(), context.DeadlineExceeded) {
			err = fmt.Errorf("could not connect within %v", options.Timeout)
		}
		return Result{Load: load, Windows: []Window{}}, err
	}
	statistics := statisticsLog{target: target}
	statistics.read(ctx, 0)

	r := newRun(load, options)
	crowded := watchCores()
	callers := startCallers(ctx, r, target, connections)
	ending := r.watch(ctx, &statistics)
	r.crowded = crowded()
	if ending == finished && r.unanswered == 0 {
		callers.stop(stopGrace)
	} else {
		callers.stop(0)
	}
	if ending == interrupted {
		statistics.readLast(ctx, r.last.at)
	}

	result, failure := r.result(ending, &statistics)
	switch {
	case ending == interrupted:
		return result, ctx.Err()
	case failure != nil:
		return result, fmt.Errorf("%w at %v: %w", ErrNoSuccess, load, failure)
	}
	return result, nil
}

// warmUpApart finishes the warm-up before a RequestCount begins, so that exactly the counted
// requests are in the server's statistics.
func warmUpApart(ctx context.Context, target Target, load Load, options Options) (Result, error) {
	if options.Warmup == 0 && options.WarmupRequests == 0 {
		return Result{}, nil
	}
	warmup := options
	warmup.Warmup, warmup.WarmupRequests, warmup.RequestCount = -1, 0, 0
	if options.Warmup > 0 {
		warmup.Duration, warmup.WindowRequests = options.Warmup, options.WarmupRequests
	} else {
		warmup.RequestCount = options.WarmupRequests
	}
	if options.Progress != nil {
		warmup.Progress = func(p Progress) {
			p.Window = 0
			options.Progress(p)
		}
	}
	return Measure(ctx, target, load, warmup)
}
