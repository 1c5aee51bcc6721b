package search

import (
	"maps"
	"slices"
	"time"
)

// firstBatch is large enough to show most of what batching gives. With no queue delay a
// limit that is too high costs nothing, as batches hold only what is waiting.
const firstBatch = 32

// A move is a candidate near a point, and how much the point's measurements call for it.
type move struct {
	Candidate
	promise   float64
	isNewLoad bool // only the load differs, or it is chosen to suit the settings
}

// A change is a move in one model.
type change struct {
	Settings
	promise float64
	reason  string
}

// bestMove returns the most promising move from a point that has not been tried.
// Its promise is 0 if there is none.
func (e *evidence) bestMove(from *point) move {
	var best move
	for _, m := range e.moves(from) {
		isTried := slices.ContainsFunc(e.tried, func(pt *point) bool {
			return pt.SameSettings(m.Candidate) && (!m.isNewLoad || pt.same(m.Candidate))
		})
		if !isTried && m.promise > best.promise {
			best = m
		}
	}
	return best
}

func (e *evidence) moves(from *point) []move {
	moves := e.loadMoves(from)
	allBatched, allWider := maps.Clone(from.Settings), maps.Clone(from.Settings)
	for _, m := range e.Models {
		now := from.Settings[m.Name]
		if now.Batch == 0 {
			allBatched[m.Name] = m.fit(now.withBatch(firstBatch))
		}
		if allWider[m.Name] = allBatched[m.Name]; m.MaxBatch == 0 && e.share(m, from) > 0.1 {
			wider := now
			wider.Instances *= 4
			allWider[m.Name] = m.fit(wider)
		}
		for _, c := range slices.Concat(e.batchChanges(m, from), e.computeChanges(m, from), variantChanges(m, now)) {
			if c.Settings = m.fit(c.Settings); c.Settings != now {
				moves = append(moves, e.moveOf(m, c, from))
			}
		}
	}
	// Where stages are about equally slow, speeding up one alone shows nothing.
	if !maps.Equal(allBatched, from.Settings) {
		moves = append(moves, move{Candidate: Candidate{allBatched, e.loadFor(allBatched, from), "join waiting requests into batches"}, promise: 10})
	}
	if len(e.Models) > 1 && e.hasIdleCPUs(from) && !maps.Equal(allWider, from.Settings) {
		moves = append(moves, move{Candidate: Candidate{allWider, e.loadFor(allWider, from), "relieve every slow model at once"}, promise: 5})
	}
	return moves
}

func (e *evidence) moveOf(m Model, c change, from *point) move {
	settings := maps.Clone(from.Settings)
	settings[m.Name] = c.Settings
	loads := e.loadFor(settings, from)
	// A delay pays only if the callers fill every batch.
	gathers := c.QueueDelay > 0 && m.MaxBatch > 0
	for _, t := range e.Targets {
		if gathers && t.Name == m.Name {
			loads[t.Name] = e.clampLoad(c.Batch * c.Instances)
		}
	}
	if len(e.Models) > 1 {
		c.reason = m.Name + ": " + c.reason
	}
	promise := c.promise * e.share(m, from) / float64(1+e.timesTried(m, from.Settings[m.Name], c.Settings))
	return move{Candidate{settings, loads, c.reason}, promise, gathers}
}

// timesTried counts the points that had what a change brings. As none of them leads,
// it is less likely to help than something new.
func (e *evidence) timesTried(m Model, from, to Settings) int {
	count := 0
	for _, pt := range e.tried {
		s := pt.Settings[m.Name]
		if (to.Variant == from.Variant || s.Variant == to.Variant) &&
			(to.Batch == from.Batch || 3*s.Batch >= 2*to.Batch && 2*s.Batch <= 3*to.Batch && s.Batch != from.Batch) &&
			((to.QueueDelay > 0) == (from.QueueDelay > 0) || (s.QueueDelay > 0) == (to.QueueDelay > 0)) &&
			(to.Instances == from.Instances && to.Threads == from.Threads || s.Instances == to.Instances && s.Threads == to.Threads) {
			count++
		}
	}
	return count
}

// share is the most of any target's time that is spent in a model or waiting for it.
func (e *evidence) share(m Model, pt *point) float64 {
	share := 0.05
	for _, t := range e.Targets {
		if !slices.Contains(t.models(), m.Name) {
			continue
		}
		var total time.Duration
		for _, name := range t.models() {
			total += pt.Models[name].Queue + pt.Models[name].Compute
		}
		if total == 0 {
			return 1
		}
		share = max(share, float64(pt.Models[m.Name].Queue+pt.Models[m.Name].Compute)/float64(total))
	}
	return share
}

func (e *evidence) loadMoves(from *point) []move {
	var moves []move
	for _, t := range e.Targets {
		add := func(load int, promise float64, reason string) {
			loads := maps.Clone(from.Concurrency)
			loads[t.Name] = e.clampLoad(load)
			moves = append(moves, move{Candidate{from.Settings, loads, reason}, promise, true})
		}
		now, room := from.Concurrency[t.Name], e.headroom(from, t)
		if room > 1 && now < 2*fullLoad(t, from.Settings) {
			add(rungAbove(now), 1, "more load")
		}
		add(rungBelow(now), when(room < 1.15, 1, 0.3), "less load")
	}
	return moves
}

func (e *evidence) batchChanges(m Model, from *point) []change {
	now, work := from.Settings[m.Name], from.Models[m.Name]
	if m.MaxBatch == 0 {
		return nil
	}
	if now.Batch == 0 {
		return []change{
			{Settings: now.withBatch(firstBatch), promise: 4, reason: "join waiting requests into batches"},
			{Settings: now.withBatch(firstBatch / 4), promise: 1, reason: "join waiting requests into small batches"},
		}
	}
	load := 0
	for _, t := range e.Targets {
		if slices.Contains(t.models(), m.Name) {
			load += from.Concurrency[t.Name]
		}
	}
	isFull := work.MeanBatch == 0 || work.MeanBatch > 0.6*float64(now.Batch)
	// Waiting to fill a larger batch adds latency in step with it.
	mayGrow := isFull && (now.QueueDelay == 0 || from.canDouble())
	smaller := func(factor float64) Settings {
		return now.withBatch(rungAtMost(max(work.MeanBatch, float64(now.Batch)/4) / factor))
	}
	changes := []change{
		{Settings: now.withBatch(2 * now.Batch), promise: when(mayGrow, 2, 0), reason: "batches are full"},
		{Settings: now.withBatch(4 * now.Batch), promise: when(mayGrow && now.QueueDelay == 0, 0.6, 0), reason: "batches are full"},
		{Settings: smaller(2), promise: 0.7, reason: "smaller batches"},
		{Settings: smaller(4), promise: when(work.MeanBatch >= 16, 1.1, 0), reason: "large batches may not fit the cache"},
	}
	// Callers that each wait for their answer split into a batch that runs and one that
	// waits. A short delay gathers them into one of twice the size, at the same latency.
	delay := max(work.Compute/4, 100*time.Microsecond)
	gather := func(batch int, promise float64, reason string) {
		s := now.withBatch(min(batch, m.MaxBatch))
		if s.QueueDelay == 0 {
			s.QueueDelay = roundDelay(delay)
		}
		if s.Batch > 1 {
			changes = append(changes, change{s, promise, reason})
		}
	}
	each := rungAtMost(float64(load) / float64(max(now.Instances, 1)))
	if now.QueueDelay == 0 {
		gather(each, when(isFull, 0.8, 2), "wait to fill batches")
		gather(rungBelow(each), 0.5, "wait to fill batches")
		return changes
	}
	gather(rungAbove(now.Batch), 1.5, "wait for larger batches")
	gather(rungBelow(now.Batch), 0.6, "wait for smaller batches")
	eager, patient := now, now
	eager.QueueDelay, patient.QueueDelay = 0, roundDelay(4*now.QueueDelay)
	return append(changes,
		change{Settings: eager, promise: when(isFull, 0.8, 4), reason: "do not wait for batches"},
		change{Settings: patient, promise: when(!isFull && load >= now.Batch && now.QueueDelay < work.Compute, 1, 0), reason: "batches leave part full"},
	)
}

// computeChanges divide the processors between instances and their threads.
func (e *evidence) computeChanges(m Model, from *point) []change {
	now, work := from.Settings[m.Name], from.Models[m.Name]
	cpus := max(e.CPUs, 1)
	threads := now.Threads
	if threads == 0 {
		threads = max(cpus/max(now.Instances, 1), 1)
	}
	var changes []change
	add := func(instances, threads int, promise float64, reason string) {
		s := now
		s.Instances, s.Threads = instances, threads
		if s = m.fit(s); s.QueueDelay > 0 && (s.Instances < now.Instances || !from.canDouble()) {
			// The same callers are divided between the instances.
			s.Batch = rungAtMost(float64(now.Batch*now.Instances) / float64(s.Instances))
		}
		changes = append(changes, change{s, promise, reason})
	}
	hasIdleCPUs := e.hasIdleCPUs(from)
	needsLess := e.Objective == Memory || e.Objective == Power || slices.Contains(from.Unmet, "memory") || slices.Contains(from.Unmet, "power")
	needsSpeed := e.Objective == Latency || slices.Contains(from.Unmet, "p99")
	if needsLess && m.MaxBatch > 0 && threads > 1 {
		s := now.withBatch(2 * now.Batch)
		s.Threads = threads / 2
		changes = append(changes, change{s, 3, "larger batches on fewer threads"})
	}
	if m.MaxThreads > 0 {
		add(cpus, 1, 2.5, "an instance on each processor")
		add(1, cpus, when(needsSpeed, 4, 1.2), "all processors on one batch")
		add(2*now.Instances, max(threads/2, 1), when(threads > 1, 1, 0), "more instances with fewer threads")
		add(now.Instances/2, 2*threads, 1, "fewer instances with more threads")
		add(now.Instances, max(threads/2, 1), when(needsLess, 2, 0.5), "fewer threads")
		add(now.Instances, 1, when(len(e.Models) > 1, 2, 0.2), "one thread")
		add(now.Instances, 2*threads, when(hasIdleCPUs, 1.5, 0.2), "more threads")
		add(now.Instances, 0, 0.4, "the backend's own threads")
	}
	add(2*now.Instances, now.Threads, when(hasIdleCPUs, when(work.Queue >= work.Compute/2, 3, 1), 0.4), "more instances")
	add(rungAbove(now.Instances), now.Threads, when(hasIdleCPUs, 0.7, 0.2), "more instances")
	add(now.Instances/2, now.Threads, when(needsLess, 5, 0.6), "fewer instances")
	add(rungBelow(now.Instances), now.Threads, when(needsLess, 1, 0.3), "fewer instances")
	return changes
}

// canDouble reports whether twice the load might fit the limits, as batches cost less than in step with it.
func (pt *point) canDouble() bool { return pt.excess < -0.3 }

func variantChanges(m Model, now Settings) []change {
	var changes []change
	for _, variant := range append(slices.Clone(m.Variants), "") {
		s := now
		s.Variant = variant
		changes = append(changes, change{Settings: s, promise: 3, reason: "another format"})
	}
	return changes
}

func (s Settings) withBatch(batch int) Settings {
	s.Batch = batch
	return s
}

// fit brings settings within what may be tuned. The original's own are always allowed.
func (m Model) fit(s Settings) Settings {
	within := func(n, least, most, original int) int {
		if most == 0 || n == original {
			return original
		}
		return max(least, min(n, most))
	}
	s.Batch = within(s.Batch, 1, m.MaxBatch, m.Original.Batch)
	s.Instances = within(s.Instances, max(m.MinInstances, 1), m.MaxInstances, m.Original.Instances)
	s.Threads = within(s.Threads, 0, m.MaxThreads, m.Original.Threads)
	if m.MaxBatch == 0 {
		s.QueueDelay = m.Original.QueueDelay
	}
	return s
}

// roundDelay rounds down to a value that a person would write.
func roundDelay(d time.Duration) time.Duration {
	unit := time.Microsecond
	for unit*10 <= d {
		unit *= 10
	}
	for _, round := range []time.Duration{5 * unit, 2 * unit} {
		if round <= d {
			return round
		}
	}
	return unit
}

func when(condition bool, then, otherwise float64) float64 {
	if condition {
		return then
	}
	return otherwise
}
