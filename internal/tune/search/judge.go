package search

import (
	"cmp"
	"math"
	"slices"
)

// caution is the optimism with which a winner is chosen. The best of many single
// measurements is mostly luck, so repeats must count for something.
const caution = -1

// leastGain is what a change must bring to be worth making, however exact the trials.
const leastGain = 0.03

// Judge says what the trials show. It reports false if none succeeded.
func (p Problem) Judge(trials []Trial) (Verdict, bool) {
	e := p.weigh(trials)
	winner, original := e.best(caution, anyPoint), e.best(caution, e.isOriginal)
	if winner == nil {
		return Verdict{}, false
	}
	verdict := Verdict{Winner: winner.Point, Frontier: e.frontier()}
	if original != nil {
		verdict.Original = &original.Point
		if !e.clearlyBeats(winner, original) {
			verdict.Winner = original.Point
		}
	}
	return verdict, true
}

func (e *evidence) isOriginal(pt *point) bool { return e.changes(pt.Candidate) == 0 }

func (e *evidence) clearlyBeats(a, b *point) bool {
	margin := max(leastGain, 1.5*math.Hypot(e.standardError(a), e.standardError(b)))
	switch {
	case a.feasible() != b.feasible():
		return a.feasible()
	case a.feasible():
		return a.value-b.value > margin
	default:
		return b.excess-a.excess > margin
	}
}

func (e *evidence) frontier() []Point {
	byLatency := slices.SortedStableFunc(slices.Values(e.points), func(a, b *point) int {
		return cmp.Or(cmp.Compare(a.worstP99(), b.worstP99()), cmp.Compare(e.logThroughput(b.Measurement), e.logThroughput(a.Measurement)))
	})
	var frontier []Point
	record := math.Inf(-1)
	for _, pt := range byLatency {
		if throughput := e.logThroughput(pt.Measurement); throughput > record {
			frontier, record = append(frontier, pt.Point), throughput
		}
	}
	return frontier
}
