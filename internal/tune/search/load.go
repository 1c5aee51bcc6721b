package search

import (
	"cmp"
	"maps"
	"math"
	"slices"
)

// Loads and batches lie on the ladder 1, 2, 3, 4, 6, 8, 12, 16..., whose rungs are
// further apart than noise, so that trials can be pooled.
func rungAbove(n int) int {
	for power := 1; ; power *= 2 {
		if power > n {
			return power
		}
		if power > 1 && power*3/2 > n {
			return power * 3 / 2
		}
	}
}

// rungAtMost is never below 1.
func rungAtMost(x float64) int {
	n := 1
	for float64(rungAbove(n)) <= min(x, 1<<20) {
		n = rungAbove(n)
	}
	return n
}

func rungBelow(n int) int { return rungAtMost(float64(n - 1)) }

func (t Target) models() []string {
	if len(t.Members) == 0 {
		return []string{t.Name}
	}
	return t.Members
}

func (p Problem) clampLoad(n int) int { return max(1, min(n, cmp.Or(p.MaxConcurrency, 1024))) }

// fullLoad is the concurrency that gives each instance a full batch, and has another
// waiting unless a queue delay gathers the callers.
func fullLoad(t Target, settings map[string]Settings) int {
	most := 1
	for _, name := range t.models() {
		s := settings[name]
		if rows := max(s.Batch, 1) * s.Instances; s.QueueDelay > 0 && len(t.Members) == 0 {
			most = max(most, rows)
		} else {
			most = max(most, rungAbove(2*rows-1))
		}
	}
	return most
}

// headroom is the factor by which a target's load could grow within the limits. By
// Little's law, latency grows at most in step with concurrency.
func (e *evidence) headroom(pt *point, t Target) float64 {
	room := math.Inf(1)
	if e.Limits.P99 > 0 {
		room = float64(e.Limits.P99) / float64(pt.Targets[t.Name].P99)
	}
	if e.Limits.Watts > 0 && pt.Watts > e.Limits.Watts {
		room = min(room, e.Limits.Watts/pt.Watts)
	}
	return room
}

// isStarved reports whether requests spend so little time in the queue that more of them would be served.
func isStarved(pt *point, t Target) bool {
	var queue, compute float64
	for _, name := range t.models() {
		queue += pt.Models[name].Queue.Seconds()
		compute += pt.Models[name].Compute.Seconds()
	}
	return queue < compute/2
}

func (e *evidence) hasIdleCPUs(pt *point) bool { return pt.CPU < 0.8*float64(max(e.CPUs, 1)) }

// loadFor estimates the best concurrency for some settings from a point, which may have others.
func (e *evidence) loadFor(settings map[string]Settings, from *point) map[string]int {
	loads := map[string]int{}
	for _, t := range e.Targets {
		now, service := from.Concurrency[t.Name], from.Targets[t.Name]
		enough, room := fullLoad(t, settings), e.headroom(from, t)
		if maps.Equal(settings, from.Settings) && isStarved(from, t) && e.hasIdleCPUs(from) {
			enough = max(enough, 2*now)
		}
		load := enough
		if fits := float64(now) * room; fits < float64(enough) {
			load = rungAtMost(fits)
		}
		if need := e.Limits.MinThroughput / service.Throughput; !e.wantsThroughput() && settings[t.Name].QueueDelay == 0 {
			// Any more load than the least throughput calls for only costs.
			load = min(enough, rungAbove(int(float64(now)*need)))
		}
		loads[t.Name] = e.clampLoad(load)
	}
	return loads
}

// betterLoad names an untried load for the settings of c, if it could put them ahead.
func (e *evidence) betterLoad(c Candidate, leader *point) (Candidate, bool) {
	from := e.find(c)
	if !slices.Contains(e.points, from) {
		return e.lighterLoad(c, leader)
	}
	next := Candidate{Settings: c.Settings, Concurrency: e.loadFor(c.Settings, from), Reason: "fit the load to the limits"}
	if e.find(next) != nil {
		return Candidate{}, false
	}
	// At best, throughput grows in step with more load, and latency falls in step with less.
	rise, fall := 0.0, 0.0
	for _, t := range e.Targets {
		change := math.Log(float64(next.Concurrency[t.Name]) / float64(c.Concurrency[t.Name]))
		rise += max(change, 0) / float64(len(e.Targets))
		fall = max(fall, -change)
	}
	switch {
	case e.isOriginal(from), from == leader:
		return next, true // the original deserves its best load, for a fair comparison
	case !leader.feasible():
		return next, from.excess-max(rise, fall) < leader.excess
	case !e.wantsThroughput():
		return next, from.value+fall > leader.value
	default:
		return next, (rise > 0 || !from.feasible()) && from.value+rise/2 > leader.value
	}
}

// lighterLoad follows a failure that the load may have caused, as with a bounded queue.
func (e *evidence) lighterLoad(failed Candidate, leader *point) (Candidate, bool) {
	works := e.best(0, func(pt *point) bool { return pt.SameSettings(failed) })
	if works == nil {
		next := Candidate{failed.Settings, leader.Concurrency, "more load failed"}
		wasBorne := slices.ContainsFunc(e.points, func(pt *point) bool {
			return !slices.ContainsFunc(e.Targets, func(t Target) bool { return pt.Concurrency[t.Name] < failed.Concurrency[t.Name] })
		})
		return next, !wasBorne && e.allows(next) && e.find(next) == nil
	}
	next := Candidate{Settings: failed.Settings, Concurrency: map[string]int{}, Reason: "more load failed"}
	for name, load := range failed.Concurrency {
		next.Concurrency[name] = rungAtMost(math.Sqrt(float64(load * works.Concurrency[name])))
	}
	return next, e.find(next) == nil
}
