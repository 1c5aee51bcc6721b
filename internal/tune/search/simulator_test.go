package search

import (
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"time"
)

// A cost is how a simulated model spends its time, in milliseconds.
type cost struct {
	fixed, perRow float64
	// wait is time in each execution that needs no processor.
	wait float64
	// parallel is the share of the work that threads can divide.
	parallel float64
	// spillsAt, unless 0, is the batch above which each row costs more.
	spillsAt float64
	speedups map[string]float64
}

// A machine is a closed queueing network, solved by its bottlenecks: the instances of
// each model, the processors, and the callers' round trips.
type machine struct {
	Problem
	costs map[string]cost
	// fails says which candidates cannot run.
	fails func(Candidate) bool
}

const (
	roundTrip  = 0.2  // ms outside any model
	perRequest = 0.03 // ms of a processor outside any model
	tail       = 1.4  // p99 over the mean
)

func milliseconds(ms float64) time.Duration { return time.Duration(ms * 1e6) }

// A stage is one model under some callers.
type stage struct{ batch, compute, delay, capacity, cpuPerRow float64 }

func (m machine) stage(name string, s Settings, callers float64) stage {
	c, instances, limit := m.costs[name], float64(s.Instances), float64(max(s.Batch, 1))
	// With no delay, the callers split into a batch on each instance and one that waits.
	st := stage{batch: max(1, min(limit, callers/(instances+1)))}
	if s.QueueDelay > 0 {
		st.batch = min(limit, callers)
		if callers < limit {
			st.delay = s.QueueDelay.Seconds() * 1e3
		}
	}
	work := c.fixed + c.perRow*st.batch
	if c.spillsAt > 0 {
		work += c.perRow * 2 * max(st.batch-c.spillsAt, 0)
	}
	if s.Variant != "" {
		work /= c.speedups[s.Variant]
	}
	threads := float64(s.Threads)
	if threads == 0 {
		threads = float64(m.CPUs)
	}
	busy := min(instances, math.Floor(callers/st.batch))
	crowding := 1 + 0.08*math.Log2(max(busy*threads/float64(m.CPUs), 1))
	if c.parallel == 0 {
		threads, crowding = 1, 1
	}
	running := work * (1 - c.parallel + c.parallel/threads) * crowding
	st.compute = running + c.wait
	st.capacity = busy * st.batch / (st.compute + st.delay)
	st.cpuPerRow = (work*crowding + running*(threads-1)*0.15) / st.batch
	return st
}

// truth is a measurement with no noise.
func (m machine) truth(c Candidate) Measurement {
	result := Measurement{Targets: map[string]Service{}, Models: map[string]Work{}, MemoryBytes: 50 << 20}
	rates, stages := map[string]float64{}, map[string]stage{}
	for _, t := range m.Targets {
		callers, rate, shortest, cpu := float64(c.Concurrency[t.Name]), math.Inf(1), roundTrip, perRequest
		for _, name := range t.models() {
			s := c.Settings[name]
			st := m.stage(name, s, callers)
			stages[name], rate, shortest, cpu = st, min(rate, st.capacity), shortest+st.compute+st.delay, cpu+st.cpuPerRow
			result.MemoryBytes += int64(s.Instances) * int64(100+st.batch) << 20
		}
		rates[t.Name] = min(rate, callers/shortest)
		result.CPU += rates[t.Name] * cpu
	}
	slowdown := max(result.CPU/float64(m.CPUs), 1)
	result.CPU /= slowdown
	result.Watts = 20 + 15*result.CPU
	for _, t := range m.Targets {
		rate := rates[t.Name] / slowdown
		latency := float64(c.Concurrency[t.Name]) / rate
		result.Targets[t.Name] = Service{Throughput: rate * 1e3, P99: milliseconds(tail * latency)}
		waiting, bottleneck := latency-roundTrip, t.models()[0]
		for _, name := range t.models() {
			st := stages[name]
			result.Models[name] = Work{MeanBatch: st.batch, Compute: milliseconds(st.compute * slowdown)}
			waiting -= st.compute * slowdown
			if st.capacity < stages[bottleneck].capacity {
				bottleneck = name
			}
		}
		work := result.Models[bottleneck]
		work.Queue = milliseconds(max(waiting, 0))
		result.Models[bottleneck] = work
	}
	return result
}

// conditions are those of one simulated run.
type conditions struct {
	seed   uint64
	budget time.Duration
	// noise is the standard deviation of the machine's speed from trial to trial.
	noise float64
	// flakiness is the chance that any trial fails.
	flakiness float64
}

// run searches until Next stops. A trial takes 1.3 s, and 1 s more with a new server.
func (m machine) run(c conditions) []Trial {
	random := rand.New(rand.NewPCG(c.seed, 1))
	var trials []Trial
	for left := c.budget; ; left -= trials[len(trials)-1].Took {
		candidate, ok := m.Next(trials, left)
		if !ok {
			return trials
		}
		trial := Trial{Candidate: candidate, Took: 1300 * time.Millisecond}
		if len(trials) == 0 || !candidate.SameSettings(trials[len(trials)-1].Candidate) {
			trial.Took += time.Second
		}
		if trial.Failed = random.Float64() < c.flakiness || m.fails != nil && m.fails(candidate); !trial.Failed {
			trial.Measurement = m.truth(candidate)
			speed := math.Exp(c.noise * random.NormFloat64())
			for _, t := range m.Targets {
				service := trial.Targets[t.Name]
				jitter := math.Exp(c.noise / 2 * random.NormFloat64())
				trial.Targets[t.Name] = Service{service.Throughput * speed, time.Duration(float64(service.P99) / speed * jitter)}
			}
		}
		trials = append(trials, trial)
	}
}

func powersOfTwo(most int) []int {
	var powers []int
	for n := 1; n <= most; n *= 2 {
		powers = append(powers, n)
	}
	return powers
}

func gridOf(m Model) []Settings {
	orOriginal := func(most, original int) []int {
		if most == 0 {
			return []int{original}
		}
		return powersOfTwo(most)
	}
	delays := []time.Duration{0}
	if m.MaxBatch > 0 {
		delays = append(delays, 500*time.Microsecond)
	}
	var grid []Settings
	for _, variant := range append(slices.Clone(m.Variants), "") {
		for _, batch := range orOriginal(m.MaxBatch, m.Original.Batch) {
			for _, delay := range delays {
				for _, instances := range orOriginal(m.MaxInstances, m.Original.Instances) {
					for _, threads := range orOriginal(m.MaxThreads, m.Original.Threads) {
						grid = append(grid, Settings{variant, batch, delay, instances, threads})
					}
				}
			}
		}
	}
	return grid
}

// gridBest is the true value of the best point of a full grid that is within the limits.
func (m machine) gridBest() float64 {
	best, c := math.Inf(-1), m.original()
	var sweep func(axis int)
	sweep = func(axis int) {
		switch {
		case axis < len(m.Models):
			for _, c.Settings[m.Models[axis].Name] = range gridOf(m.Models[axis]) {
				sweep(axis + 1)
			}
		case axis < len(m.Models)+len(m.Targets):
			for _, c.Concurrency[m.Targets[axis-len(m.Models)].Name] = range powersOfTwo(m.clampLoad(1024)) {
				sweep(axis + 1)
			}
		case m.fails == nil || !m.fails(c):
			truth := m.truth(c)
			if unmet, _ := m.Limits.check(truth); len(unmet) == 0 {
				best = max(best, m.value(truth))
			}
		}
	}
	sweep(0)
	return best
}

// worth is the true value of a winner's settings, which are what the user keeps, under
// the best load that is truly within the limits.
func (m machine) worth(winner Candidate) float64 {
	best, c := math.Inf(-1), Candidate{Settings: winner.Settings, Concurrency: maps.Clone(winner.Concurrency)}
	var sweep func(targets []Target)
	sweep = func(targets []Target) {
		if len(targets) > 0 {
			for load := 1; load <= m.clampLoad(1024); load = rungAbove(load) {
				c.Concurrency[targets[0].Name] = load
				sweep(targets[1:])
			}
			return
		}
		truth := m.truth(c)
		if unmet, _ := m.Limits.check(truth); len(unmet) == 0 && (m.fails == nil || !m.fails(c)) {
			best = max(best, m.value(truth))
		}
	}
	sweep(m.Targets)
	return best
}
