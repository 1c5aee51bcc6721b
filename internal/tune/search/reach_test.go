package search

import (
	"math"
	"slices"
	"testing"
	"time"
)

var (
	// dense streams its weights once for each batch, as a perceptron does.
	dense = cost{fixed: 2, perRow: 0.12, parallel: 0.8}
	// convolution gains little from batches.
	convolution = cost{fixed: 1, perRow: 12, parallel: 0.9}
	// remote waits for another service.
	remote = cost{perRow: 0.3, wait: 10}
)

func tunable(name string, cpus int) Model {
	return Model{Name: name, Original: Settings{Instances: 2}, MaxBatch: 256, MaxInstances: 2 * cpus, MaxThreads: cpus}
}

// alone is a machine with one model, "m".
func alone(c cost, cpus int, p99 time.Duration, changes ...func(*machine)) machine {
	m := machine{
		Problem: Problem{Models: []Model{tunable("m", cpus)}, Targets: []Target{{Name: "m"}}, Limits: Limits{P99: p99}, CPUs: cpus},
		costs:   map[string]cost{"m": c},
	}
	for _, change := range changes {
		change(&m)
	}
	return m
}

func pipeline() machine {
	return machine{
		Problem: Problem{
			Models: []Model{
				{Name: "fetch", Original: Settings{Instances: 1}, MaxInstances: 16},
				{Name: "rank", Original: Settings{Instances: 1, Threads: 1}, MaxBatch: 64, MaxInstances: 4},
				{Name: "trim", Original: Settings{Instances: 1}, MaxInstances: 2},
			},
			Targets: []Target{{Name: "all", Members: []string{"fetch", "rank", "trim"}}},
			Limits:  Limits{P99: 50 * time.Millisecond}, CPUs: 4, MaxConcurrency: 128,
		},
		costs: map[string]cost{"fetch": {perRow: 0.05, wait: 2}, "rank": dense, "trim": {perRow: 0.05}},
	}
}

func neighbours() machine {
	return machine{
		Problem: Problem{
			Models: []Model{
				{Name: "a", Original: Settings{Instances: 1, Threads: 1}, MaxBatch: 64, MaxInstances: 2},
				{Name: "b", Original: Settings{Instances: 1}, MaxInstances: 4, MaxThreads: 2},
			},
			Targets: []Target{{Name: "a"}, {Name: "b"}},
			Limits:  Limits{P99: 60 * time.Millisecond}, CPUs: 4, MaxConcurrency: 128,
		},
		costs: map[string]cost{"a": dense, "b": convolution},
	}
}

func TestComesWithinATenthOfAFullGrid(t *testing.T) {
	const ms = time.Millisecond
	machines := map[string]machine{
		"dense":              alone(dense, 2, 50*ms),
		"dense, tight":       alone(dense, 2, 8*ms),
		"dense, no limit":    alone(dense, 4, 0),
		"dense, 16 CPUs":     alone(dense, 16, 20*ms),
		"spills its cache":   alone(cost{fixed: 1, perRow: 0.2, parallel: 0.7, spillsAt: 8}, 4, 50*ms),
		"convolution":        alone(convolution, 8, 100*ms),
		"convolution, tight": alone(convolution, 8, 8*ms),
		"remote":             alone(remote, 4, 40*ms, func(m *machine) { m.Models[0].MaxBatch, m.Models[0].MaxThreads, m.Models[0].MaxInstances = 0, 0, 16 }),
		"badly set": alone(dense, 4, 20*ms, func(m *machine) {
			m.Models[0].Original = Settings{Batch: 128, QueueDelay: 100 * ms, Instances: 8, Threads: 4}
		}),
		"formats": alone(dense, 2, 30*ms, func(m *machine) {
			m.Models[0].Variants = []string{"slow", "broken", "int8"}
			m.costs["m"] = cost{fixed: 2, perRow: 0.12, parallel: 0.8, speedups: map[string]float64{"slow": 0.7, "int8": 2}}
			m.fails = func(c Candidate) bool { return c.Settings["m"].Variant == "broken" }
		}),
		"large batches fail": alone(dense, 2, 50*ms, func(m *machine) { m.fails = func(c Candidate) bool { return c.Settings["m"].Batch > 16 } }),
		"bounded queue":      alone(dense, 2, 50*ms, func(m *machine) { m.fails = func(c Candidate) bool { return c.Concurrency["m"] > 24 } }),
		"memory limit":       alone(dense, 8, 30*ms, func(m *machine) { m.Limits.MemoryBytes = 400 << 20 }),
		"least latency":      alone(convolution, 8, 0, func(m *machine) { m.Objective, m.Limits.MinThroughput = Latency, 100 }),
		"least memory":       alone(dense, 4, 50*ms, func(m *machine) { m.Objective, m.Limits.MinThroughput = Memory, 2000 }),
		"least power":        alone(dense, 4, 50*ms, func(m *machine) { m.Objective, m.Limits.MinThroughput = Power, 2000 }),
		"ensemble":           pipeline(),
		"two models":         neighbours(),
	}
	seeds := 12
	if testing.Short() {
		seeds = 4
	}
	var all []float64
	for name, m := range machines {
		t.Run(name, func(t *testing.T) {
			best := m.gridBest()
			var ratios, claimed []float64
			for seed := range seeds {
				trials := m.run(conditions{seed: uint64(seed), budget: 100 * time.Second, noise: 0.12, flakiness: 0.03})
				verdict, _ := m.Judge(trials)
				ratios = append(ratios, math.Exp(m.worth(verdict.Winner.Candidate)-best))
				claimed = append(claimed, math.Exp(m.value(m.truth(verdict.Winner.Candidate))-best))
			}
			slices.Sort(ratios)
			slices.Sort(claimed)
			// Single trials are noisier than the 10% that is sought, so some runs must fall short.
			if median := ratios[seeds/2]; median < 0.9 || claimed[seeds/2] < 0.9 || ratios[seeds/4] < 0.85 {
				t.Errorf("shares of the grid's best: %.2f; at the winners' own loads: %.2f", ratios, claimed)
			}
			all = append(all, ratios...)
		})
	}
	slices.Sort(all)
	if tenth := all[len(all)/10]; tenth < 0.9 {
		t.Errorf("one run in ten ends at %.2f of the grid's best, or less", tenth)
	}
}
