package search

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"
)

// SameSettings reports whether one server can run both candidates.
func (c Candidate) SameSettings(other Candidate) bool { return maps.Equal(c.Settings, other.Settings) }

func (c Candidate) same(other Candidate) bool {
	return c.SameSettings(other) && maps.Equal(c.Concurrency, other.Concurrency)
}

// A point is a Point with what the search needs to rank it.
type point struct {
	Point
	failures int
	// value is the logarithm of the objective, with a sign that makes more better.
	value float64
	// excess is the logarithm of the most by which a limit is broken. Within all, it is negative.
	excess float64
	// handicap settles ties for fewer changes and less latency.
	handicap float64
}

// works allows for a stray failure among several runs.
func (pt *point) works() bool { return len(pt.Trials) > pt.failures }

func (pt *point) feasible() bool { return len(pt.Unmet) == 0 }

// evidence is the trials, pooled. Its Problem is narrowed by those whose answers differed.
type evidence struct {
	Problem
	tried  []*point // in the order of their first trials
	points []*point // those that work
	// noise is the standard deviation of one trial's value.
	noise       float64
	anyFeasible bool
}

func (p Problem) weigh(trials []Trial) *evidence {
	e := &evidence{Problem: p.narrowed(trials)}
	for i, trial := range trials {
		pt := e.find(trial.Candidate)
		if pt == nil {
			pt = &point{Point: Point{Candidate: trial.Candidate}}
			e.tried = append(e.tried, pt)
		}
		if e.succeeded(trial) {
			pt.Trials = append(pt.Trials, i)
		} else {
			pt.failures++
		}
	}
	// A guess at the noise counts as two repeats, until real ones outweigh it.
	guess := 0.1
	if p.Objective == Memory {
		guess = 0.02
	}
	squares, repeats := 2*guess*guess, 2
	for _, pt := range e.tried {
		if !pt.works() || !e.allows(pt.Candidate) {
			continue
		}
		pt.Measurement = pool(trials, pt.Trials)
		pt.value = e.value(pt.Measurement)
		pt.Unmet, pt.excess = e.Limits.check(pt.Measurement)
		pt.handicap = 0.004*float64(e.changes(pt.Candidate)) + 0.01*math.Log(float64(pt.worstP99()))
		for _, i := range pt.Trials {
			squares += math.Pow(e.value(trials[i].Measurement)-pt.value, 2)
		}
		repeats += len(pt.Trials) - 1
		e.points = append(e.points, pt)
		e.anyFeasible = e.anyFeasible || pt.feasible()
	}
	e.noise = math.Sqrt(squares / float64(repeats))
	return e
}

func (p Problem) succeeded(trial Trial) bool {
	return !trial.Failed && !trial.Differs && !slices.ContainsFunc(p.Targets, func(t Target) bool {
		service := trial.Targets[t.Name]
		return !(service.Throughput > 0 && service.P99 > 0)
	})
}

// narrowed rules out whatever may have changed a model's answers.
func (p Problem) narrowed(trials []Trial) Problem {
	p.Models = slices.Clone(p.Models)
	for _, trial := range trials {
		if !trial.Differs {
			continue
		}
		usesVariant := slices.ContainsFunc(p.Models, func(m Model) bool { return trial.Settings[m.Name].Variant != "" })
		for i := range p.Models {
			m, s := &p.Models[i], trial.Settings[p.Models[i].Name]
			m.Variants = slices.DeleteFunc(slices.Clone(m.Variants), func(v string) bool { return v == s.Variant })
			if !usesVariant && m.Original.Batch == 0 && s.Batch > 0 {
				m.MaxBatch = 0
			}
		}
	}
	return p
}

func (p Problem) allows(c Candidate) bool {
	return !slices.ContainsFunc(p.Models, func(m Model) bool {
		s := c.Settings[m.Name]
		return m.MaxBatch == 0 && s.Batch != m.Original.Batch || s.Variant != "" && !slices.Contains(m.Variants, s.Variant)
	})
}

func (e *evidence) find(c Candidate) *point {
	if i := slices.IndexFunc(e.tried, func(pt *point) bool { return pt.same(c) }); i >= 0 {
		return e.tried[i]
	}
	return nil
}

// pool takes geometric means, since noise scales with what is measured.
func pool(trials []Trial, indexes []int) Measurement {
	first := trials[indexes[0]].Measurement
	if len(indexes) == 1 {
		return first
	}
	mean := func(read func(Measurement) float64) float64 {
		sum, known := 0.0, 0.0
		for _, i := range indexes {
			if v := read(trials[i].Measurement); v > 0 {
				sum, known = sum+math.Log(v), known+1
			}
		}
		if known == 0 {
			return 0
		}
		return math.Exp(sum / known)
	}
	meanTime := func(read func(Measurement) time.Duration) time.Duration {
		return time.Duration(math.Round(mean(func(m Measurement) float64 { return float64(read(m)) })))
	}
	pooled := Measurement{
		Targets:     map[string]Service{},
		Models:      map[string]Work{},
		CPU:         mean(func(m Measurement) float64 { return m.CPU }),
		MemoryBytes: int64(math.Round(mean(func(m Measurement) float64 { return float64(m.MemoryBytes) }))),
		Watts:       mean(func(m Measurement) float64 { return m.Watts }),
	}
	for name := range first.Targets {
		pooled.Targets[name] = Service{
			Throughput: mean(func(m Measurement) float64 { return m.Targets[name].Throughput }),
			P99:        meanTime(func(m Measurement) time.Duration { return m.Targets[name].P99 }),
		}
	}
	for name := range first.Models {
		pooled.Models[name] = Work{
			MeanBatch: mean(func(m Measurement) float64 { return m.Models[name].MeanBatch }),
			Queue:     meanTime(func(m Measurement) time.Duration { return m.Models[name].Queue }),
			Compute:   meanTime(func(m Measurement) time.Duration { return m.Models[name].Compute }),
		}
	}
	return pooled
}

func (p Problem) value(m Measurement) float64 {
	switch p.Objective {
	case Latency:
		return -math.Log(float64(m.worstP99()))
	case Memory:
		return -math.Log(max(float64(m.MemoryBytes), 1))
	case Power:
		if m.Watts <= 0 {
			return -math.Log(math.MaxInt32) // a missed reading must not win
		}
		return -math.Log(m.Watts)
	default:
		return p.logThroughput(m)
	}
}

func (p Problem) wantsThroughput() bool { return cmp.Or(p.Objective, Throughput) == Throughput }

func (p Problem) logThroughput(m Measurement) float64 {
	sum := 0.0
	for _, t := range p.Targets {
		sum += math.Log(m.Targets[t.Name].Throughput)
	}
	return sum / float64(len(p.Targets))
}

func (m Measurement) worstP99() time.Duration {
	var worst time.Duration
	for _, service := range m.Targets {
		worst = max(worst, service.P99)
	}
	return worst
}

func (l Limits) check(m Measurement) (unmet []string, excess float64) {
	excess = math.Inf(-1)
	atMost := func(name string, amount, limit float64) {
		if amount <= 0 || limit <= 0 {
			return
		}
		excess = max(excess, math.Log(amount/limit))
		if amount > limit {
			unmet = append(unmet, name)
		}
	}
	slowest := math.Inf(1)
	for _, service := range m.Targets {
		slowest = min(slowest, service.Throughput)
	}
	atMost("p99", float64(m.worstP99()), float64(l.P99))
	atMost("throughput", l.MinThroughput, slowest)
	atMost("memory", float64(m.MemoryBytes), float64(l.MemoryBytes))
	atMost("power", m.Watts, l.Watts)
	return unmet, excess
}

// changes weighs the settings that differ from the original's.
func (p Problem) changes(c Candidate) int {
	count := 0
	for _, m := range p.Models {
		s, o := c.Settings[m.Name], m.Original
		// Another format is more to maintain, and a delay costs latency whenever load is light.
		if s.Variant != o.Variant {
			count += 4
		}
		if s.QueueDelay > o.QueueDelay {
			count += 4
		}
		for _, differs := range []bool{s.Batch != o.Batch, s.QueueDelay != o.QueueDelay, s.Instances != o.Instances, s.Threads != o.Threads} {
			if differs {
				count++
			}
		}
	}
	return count
}

// limitCaution is above 1 because a p99 is noisier than a throughput.
const limitCaution = 2

// merit ranks a point as if it were better than measured by some standard errors.
// Until a point is within the limits, only nearing them counts.
func (e *evidence) merit(pt *point, optimism float64) float64 {
	luck := optimism * e.standardError(pt)
	if !e.anyFeasible {
		return luck - pt.excess - pt.handicap
	}
	return pt.value + luck - pt.handicap - 2*max(pt.excess-limitCaution*luck, 0)
}

func (e *evidence) standardError(pt *point) float64 {
	return e.noise / math.Sqrt(float64(len(pt.Trials)))
}

// best returns the point of most merit among those that pass, or nil. One within the
// limits beats any that is not.
func (e *evidence) best(optimism float64, pass func(*point) bool) *point {
	var best *point
	for _, pt := range e.points {
		switch {
		case !pass(pt):
		case best == nil, pt.feasible() && !best.feasible():
			best = pt
		case pt.feasible() != best.feasible():
		case pt.feasible() && e.merit(pt, optimism) > e.merit(best, optimism):
			best = pt
		case !pt.feasible() && e.shortfall(pt, optimism) < e.shortfall(best, optimism):
			best = pt
		}
	}
	return best
}

func (e *evidence) shortfall(pt *point, optimism float64) float64 {
	return pt.excess + pt.handicap - optimism*e.standardError(pt)
}

func anyPoint(*point) bool { return true }
