package page

import (
	"math/rand/v2"
	"time"

	"neso/internal/tune/result"
)

// madeUpTrial has the figures of a model whose batch takes 2 ms and 0.1 ms a row.
func madeUpTrial(number, batch, concurrency int, models ...string) result.Trial {
	rows := float64(min(max(batch, 1), concurrency))
	compute := 2 + 0.1*rows
	mean := compute * float64(concurrency) / rows
	latency := result.Percentiles{P50: mean, P90: 1.1 * mean, P95: 1.2 * mean, P99: 1.5 * mean}
	t := result.Trial{
		Number: number, Original: batch == 0, Concurrency: concurrency,
		Measurement: &result.Measurement{
			Throughput: 1000 * rows / compute, Latency: latency, Requests: 4000,
			MemoryBytes: int64(100+batch) << 20, CPUCores: 1 + rows/100,
		},
	}
	for _, model := range models {
		t.Settings = append(t.Settings, result.Settings{Model: model, MaxBatchSize: batch, DynamicBatching: batch > 0, Instances: 1})
		t.Measurement.Models = append(t.Measurement.Models, result.ModelMeasurement{
			Model: model, Throughput: t.Measurement.Throughput, Latency: &latency, QueueMS: mean - compute, ComputeMS: compute, MeanBatch: rows,
		})
	}
	return t
}

// improvedRun has six trials: the fourth wins, the fifth is too slow and the sixth fails.
func improvedRun(models ...string) *result.Run {
	run := &result.Run{
		Neso: "1.0.0", Started: time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC), Seconds: 101, Repository: "/srv/models", Models: models,
		Goal:    result.Goal{Objective: result.Throughput, Percentile: 99, LatencyBudgetMS: 10, TimeBudgetSeconds: 120},
		Machine: result.Machine{CPU: "A processor", Threads: 8, MemoryBytes: 16 << 30},
		Outcome: result.Improved, Summary: "Batches of 20 share the fixed cost of a run.",
		Changes: []result.Change{{Model: models[0], Diff: "--- a\n+++ b\n@@ -1,2 +1,3 @@\n backend: \"onnxruntime\"\n-max_batch_size: 0\n+max_batch_size: 20\n+dynamic_batching {}\n"}},
		Variants: []result.Variant{
			{Model: models[0], Name: "openvino", Status: "kept", Checked: "8 samples", Deviation: 2e-7, Tolerance: 1e-4},
			{Model: models[0], Name: "int8", Status: "rejected", Mismatches: 0.125, Lossy: true, Deviation: 0.04, Tolerance: 0.01, Rejected: "its outputs differ too much"},
			{Model: models[0], Name: "tensorrt", Status: "skipped", Tolerance: 1e-4, Rejected: "there is no GPU"},
		},
	}
	for i, c := range [][2]int{{0, 1}, {0, 8}, {8, 8}, {20, 20}, {80, 160}, {200, 200}} {
		run.Trials = append(run.Trials, madeUpTrial(i+1, c[0], c[1], models...))
	}
	run.Trials[5].Measurement, run.Trials[5].Error = nil, "the server ran out of memory"
	run.Original, run.Winner = new(madeUpTrial(1, 0, 1, models...)), new(madeUpTrial(4, 20, 20, models...))
	run.Winner.Measurement.Throughput = 4900
	return run
}

func crowdedRun() *result.Run {
	run := improvedRun("ranker")
	random := rand.New(rand.NewPCG(1, 2))
	for len(run.Trials) < 500 {
		t := madeUpTrial(len(run.Trials)+1, 1+random.IntN(64), 1+random.IntN(256), "ranker")
		t.Measurement.Throughput *= 0.5 + random.Float64()/2
		t.Measurement.PowerWatts = 40 + t.Measurement.Throughput/200
		run.Trials = append(run.Trials, t)
	}
	return run
}
