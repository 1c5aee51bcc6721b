package search

import (
	"slices"
	"time"
)

const (
	// raceShare of the time is kept for measuring the contenders again.
	raceShare  = 0.25
	maxRepeats = 6
)

// Next names the candidate to run after the trials, starting with the original under one
// caller. It reports false when no trial is worth its time, or would fit in what is left.
//
// The search climbs from the best point so far. It finds the load that suits each
// promising configuration, while that server is still up, and then tries the change that
// the measurements most call for. It ends with a race between the closest contenders.
func (p Problem) Next(trials []Trial, left time.Duration) (Candidate, bool) {
	if len(trials) == 0 {
		return p.original(), true
	}
	var spent time.Duration
	for _, trial := range trials {
		spent += trial.Took
	}
	if left <= spent/time.Duration(len(trials)) {
		return Candidate{}, false
	}
	e := p.weigh(trials)
	leader := e.best(0, anyPoint)
	if leader == nil {
		return e.anyStart()
	}
	if left.Seconds() < raceShare*(spent+left).Seconds() {
		if c, ok := e.race(); ok {
			return c, true
		}
	}
	if c, ok := e.betterLoad(trials[len(trials)-1].Candidate, leader); ok {
		return c, true
	}
	if c, ok := e.betterLoad(leader.Candidate, leader); ok {
		return c, true
	}
	if e.isInDoubt(leader) {
		return again(leader, "confirm a narrow lead"), true
	}
	if m := e.bestMove(leader); m.promise > 0 {
		return m.Candidate, true
	}
	if c, ok := e.retry(leader); ok {
		return c, true
	}
	if c, ok := e.detour(leader); ok {
		return c, true
	}
	return e.race()
}

// detour moves from a point that noise cannot tell from the leader, as two changes may
// help together where neither does alone.
func (e *evidence) detour(leader *point) (Candidate, bool) {
	const leastPromise = 0.9
	var best move
	for _, pt := range e.points {
		if e.merit(pt, 1) < e.merit(leader, -1) {
			continue
		}
		if m := e.bestMove(pt); m.promise > best.promise {
			best = m
		}
	}
	return best.Candidate, best.promise >= leastPromise
}

func (p Problem) original() Candidate {
	c := Candidate{Settings: map[string]Settings{}, Concurrency: map[string]int{}, Reason: "the original"}
	for _, m := range p.Models {
		c.Settings[m.Name] = m.Original
	}
	for _, t := range p.Targets {
		c.Concurrency[t.Name] = 1
	}
	return c
}

// anyStart seeks something that works: the original once more, and then the least of everything.
func (e *evidence) anyStart() (Candidate, bool) {
	original := e.original()
	if pt := e.find(original); pt == nil || pt.failures < 2 {
		return original, true
	}
	least := e.original()
	least.Reason = "the original fails"
	for _, m := range e.Models {
		least.Settings[m.Name] = m.fit(Settings{Instances: 1})
	}
	return least, e.find(least) == nil
}

func again(pt *point, reason string) Candidate {
	c := pt.Candidate
	c.Reason = reason
	return c
}

// isInDoubt reports whether one lucky trial may be all that puts a point ahead.
func (e *evidence) isInDoubt(leader *point) bool {
	rival := e.best(0, func(pt *point) bool { return !pt.SameSettings(leader.Candidate) })
	return len(leader.Trials) == 1 && rival != nil && e.merit(leader, -2) < e.merit(rival, 0)
}

// race repeats the point that could most plausibly turn out best.
func (e *evidence) race() (Candidate, bool) {
	winner := e.best(caution, anyPoint)
	if len(winner.Trials) < 3 {
		return again(winner, "confirm the best"), true
	}
	original := e.best(caution, e.isOriginal)
	if original != nil && len(original.Trials) < min(len(winner.Trials), maxRepeats) && !e.clearlyBeats(winner, original) {
		return again(original, "the original is close"), true
	}
	const hope = 1.5
	var contender *point
	bar := e.merit(winner, 0)
	for _, pt := range e.points {
		if merit := e.merit(pt, hope); len(pt.Trials) < maxRepeats && merit > bar {
			contender, bar = pt, merit
		}
	}
	if contender == nil {
		return Candidate{}, false
	}
	return again(contender, "a close contender"), true
}

// retry gives a second chance to a neighbour of the leader that failed once.
func (e *evidence) retry(leader *point) (Candidate, bool) {
	moves := e.moves(leader)
	for _, pt := range e.tried {
		isNeighbour := slices.ContainsFunc(moves, func(m move) bool { return m.SameSettings(pt.Candidate) })
		if isNeighbour && pt.failures == 1 && !pt.works() {
			return again(pt, "it failed once"), true
		}
	}
	return Candidate{}, false
}
