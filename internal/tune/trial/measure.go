package trial

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"neso/internal/infer"
	"neso/internal/perf"
	"neso/internal/perf/inputs"
	"neso/internal/perf/kserve"
	"neso/internal/tune/result"
)

// A Load is what one model is sent, by so many clients that each wait for their answer.
type Load struct {
	Model       *kserve.Model
	Inputs      *inputs.Set
	Concurrency int
}

// Options are those of one measurement.
type Options struct {
	Protocol kserve.Protocol
	Duration time.Duration
	// Patience is how long a server may answer nothing before it counts as hung.
	Patience time.Duration
	Power    *PowerMeter
}

// Measure puts all the loads on the server at once. A single failed request fails it.
func (s *Server) Measure(ctx context.Context, loads []Load, opts Options) (*result.Measurement, error) {
	targets := make([]perf.Target, len(loads))
	for i, load := range loads {
		protocol := opts.Protocol
		if load.Model.Config.GetModelTransactionPolicy().GetDecoupled() {
			protocol = kserve.GRPC // HTTP cannot carry its answers
		}
		target, err := s.clients[protocol].Target(ctx, load.Model, load.Inputs, kserve.TargetOptions{})
		if err != nil {
			return nil, s.explain(err)
		}
		targets[i] = target
	}

	usage := watchUsage(s.cmd.Process.Pid, opts.Power)
	results := make([]perf.Result, len(loads))
	// A model that has been measured stays under load until the slowest has been too.
	others, release := context.WithCancel(ctx)
	defer release()
	failures := make([]error, len(loads))
	var measuring, loading sync.WaitGroup
	measuring.Add(len(loads))
	for i, load := range loads {
		loading.Go(func() {
			level := perf.Load{Concurrency: load.Concurrency}
			var err error
			results[i], err = perf.Measure(others, targets[i], level, perf.Options{Duration: opts.Duration, Timeout: opts.Patience})
			if err = failure(&results[i], err, opts.Patience); err != nil && others.Err() == nil {
				failures[i] = fmt.Errorf("model %s: %w", infer.Quote(load.Model.Name), err)
				release()
			}
			measuring.Done()
			if len(loads) > 1 && others.Err() == nil {
				_, _ = perf.Measure(others, targets[i], level, perf.Options{Duration: time.Hour}) // release ends it
			}
		})
	}
	measuring.Wait()
	m := summarize(loads, results)
	usage.finish(m)
	release()
	loading.Wait()
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if err := cmp.Or(failures...); err != nil {
		return nil, s.explain(err)
	}
	return m, nil
}

func failure(r *perf.Result, err error, patience time.Duration) error {
	switch {
	case r.Warned(perf.TimedOut):
		return hang(patience)
	case len(r.ErrorMessages) > 0:
		return fmt.Errorf("%d of %d requests failed: %s", r.Errors, r.Errors+r.Requests, r.ErrorMessages[0].Message)
	default:
		return err
	}
}

func summarize(loads []Load, results []perf.Result) *result.Measurement {
	m := &result.Measurement{}
	for i, r := range results {
		own := result.ModelMeasurement{Model: loads[i].Model.Name}
		if r.Server != nil {
			own = fromSplit(r.Server, r.Seconds)
		}
		own.Throughput, own.RequestsPerSecond = r.Throughput, r.RequestsPerSecond
		own.Latency = &result.Percentiles{P50: r.Latency.P50, P90: r.Latency.P90, P95: r.Latency.P95, P99: r.Latency.P99}
		m.Models = append(m.Models, own)
		m.Throughput += r.Throughput
		m.Requests += r.Requests
		m.Latency = result.Percentiles{
			P50: max(m.Latency.P50, r.Latency.P50), P90: max(m.Latency.P90, r.Latency.P90),
			P95: max(m.Latency.P95, r.Latency.P95), P99: max(m.Latency.P99, r.Latency.P99),
		}
	}
	for _, r := range results {
		if r.Server != nil {
			addMembers(m, r.Server, r.Seconds)
		}
	}
	return m
}

func addMembers(m *result.Measurement, ensemble *perf.ServerSplit, seconds float64) {
	for i := range ensemble.Members {
		member := &ensemble.Members[i]
		if !slices.ContainsFunc(m.Models, func(known result.ModelMeasurement) bool { return known.Model == member.Model }) {
			m.Models = append(m.Models, fromSplit(member, seconds))
		}
		addMembers(m, member, seconds)
	}
}

func fromSplit(split *perf.ServerSplit, seconds float64) result.ModelMeasurement {
	m := result.ModelMeasurement{Model: split.Model, QueueMS: split.QueueMS, ComputeMS: split.ComputeMS(), MeanBatch: split.MeanBatchSize}
	if seconds > 0 {
		m.RequestsPerSecond = float64(split.Requests) / seconds
		m.Throughput = float64(split.Executions) * split.MeanBatchSize / seconds
	}
	return m
}
