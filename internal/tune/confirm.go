package tune

import (
	"context"
	"maps"
	"slices"
	"time"

	"neso/internal/tune/result"
	"neso/internal/tune/search"
)

const (
	// rounds is how often each finalist is measured, if there is time.
	rounds = 3
	// spareTurns are for starting again after a retreat.
	spareTurns = 3
	// safeShare is the part of the latency budget that a runner-up may use.
	safeShare = 0.8
	// noisy is the ratio between two turns from which the user is warned.
	noisy = 1.25
)

// confirm measures the winner and the original afresh, since the best of many noisy trials
// owes some of its lead to luck. They take turns in the order AB BA AB, which spreads a
// drift in the machine's speed over both, and never run side by side.
func (t *tuner) confirm(ctx context.Context, verdict search.Verdict) error {
	original, winner := t.finalists(verdict)
	finalists := []*finalist{original}
	if winner != nil {
		finalists = append(finalists, winner)
	}

	spare := spareTurns
	var roundCost time.Duration
	for round := range rounds {
		if round > 0 && t.left() < roundCost+2*t.pace.copy {
			t.notef("The time budget left room for %d of the %d rounds of final measurements.", round, rounds)
			break
		}
		roundCost = 0
		for _, f := range finalists {
			for !f.failed() {
				row := t.try(ctx, f.Candidate, t.turnLength())
				if ctx.Err() != nil {
					return ctx.Err()
				}
				t.sayf("%s again: %s", f.name, Describe(t.Goal, &row))
				f.turns = append(f.turns, row)
				turnsLeft := int((t.left() - t.pace.start - roundCost - 2*t.pace.copy) / t.turnCost(0))
				mayRepeat := spare > 0 && turnsLeft > 0
				if mayRepeat && f.missesBudget(t.Goal, turnsLeft < 2*len(finalists)) {
					t.retreat(f, original)
				}
				if !mayRepeat || len(f.turns) > round {
					roundCost += seconds(row.Seconds)
					break
				}
				spare--
			}
		}
		slices.Reverse(finalists)
	}
	decide(t.record, original.typical(t.Goal), winner.typical(t.Goal))
	t.noteDoubts(max(original.spread(), winner.spread()))
	return nil
}

// finalists has no winner if nothing is worth setting against the original.
func (t *tuner) finalists(verdict search.Verdict) (original, winner *finalist) {
	original = &finalist{name: "original", Candidate: candidateOf(&t.record.Trials[0]), number: 1}
	if p := verdict.Original; p != nil {
		original.Candidate, original.number = p.Candidate, p.Trials[0]+1
	}
	if !verdict.Winner.SameSettings(original.Candidate) {
		winner = &finalist{name: "winner", Candidate: verdict.Winner.Candidate, number: verdict.Winner.Trials[0] + 1}
	} else if row := challenger(t.Goal, t.record.Trials, t.evidence()); row != nil {
		winner = &finalist{name: "winner", Candidate: candidateOf(row), number: row.Number}
	}
	return original, winner
}

// noteDoubts gives the reasons not to trust the result.
func (t *tuner) noteDoubts(spread float64) {
	if row := failureOf(t.record.Winner, t.record.Trials); row != nil {
		t.notef("The config that was chosen failed in trial %d, with %s: %s.", row.Number, result.Counted(row.Concurrency, "client"), row.Error)
	}
	if spread > noisy {
		t.notef("Measurements of the same config were up to %.1f times apart, so the result is rough. If the machine was busy, tune again when it is idle.", spread)
	}
	if t.left() < -time.Second {
		t.notef("The run took longer than its time budget, which was too short to load the models and measure them twice.")
	}
}

// failureOf returns a trial in which the winner's settings failed, if there is a winner.
func failureOf(winner *result.Trial, rows []result.Trial) *result.Trial {
	for i, row := range rows {
		if winner != nil && row.Measurement == nil && slices.Equal(row.Settings, winner.Settings) {
			return &rows[i]
		}
	}
	return nil
}

// challenger returns the best single trial within the budget, if that clearly beat all of the
// original's. On a noisy machine the search trusts none, but measuring it again can settle that.
func challenger(goal result.Goal, rows []result.Trial, evidence []search.Trial) *result.Trial {
	best := map[bool]*result.Trial{} // by whether it is the original
	for i, row := range rows {
		rival := best[row.Original]
		if !evidence[i].Failed && goal.Meets(row.Measurement) && (rival == nil || gain(goal, rival.Measurement, row.Measurement) > 1) {
			best[row.Original] = &rows[i]
		}
	}
	if original, other := best[true], best[false]; original == nil || other == nil || gain(goal, original.Measurement, other.Measurement) >= noisy {
		return other
	}
	return nil
}

// retreat moves a finalist away from the latency budget, which the search presses against: to
// less load, or to a runner-up that promises more. Its turns so far become ordinary trials.
func (t *tuner) retreat(f, original *finalist) {
	missed := f.typical(t.Goal)
	for _, row := range f.turns {
		row.Number, row.Reason = len(t.record.Trials)+1, "measured again, and over the latency budget"
		t.record.Trials = append(t.record.Trials, row)
	}
	f.turns, f.Concurrency = nil, eased(t.Goal, missed)
	if f == original || t.problem().Objective != search.Throughput {
		return
	}
	// A config that waits to fill its batches loses throughput in step with its clients.
	atWorst := missed.Measurement.Throughput
	for model, load := range f.Concurrency {
		atWorst = min(atWorst, missed.Measurement.Throughput*float64(load)/float64(missed.Load[model]))
	}
	problem := t.problem()
	problem.Limits.P99 = time.Duration(float64(problem.Limits.P99) * safeShare)
	verdict, _ := problem.Judge(t.evidence())
	next := verdict.Winner
	if len(next.Trials) > 0 && len(next.Unmet) == 0 && !next.SameSettings(original.Candidate) && t.record.Trials[next.Trials[0]].Measurement.Throughput > atWorst {
		f.Candidate, f.number = next.Candidate, next.Trials[0]+1
	}
}

// eased returns a load at which the trial should be within the latency budget, as a closed
// loop's latency grows in step with its clients.
func eased(goal result.Goal, row *result.Trial) map[string]int {
	load := maps.Clone(row.Load)
	for _, model := range row.Measurement.Models {
		if model.Latency == nil {
			continue
		}
		if over := model.Latency.At(goal.Percentile) / goal.LatencyBudgetMS; over > 1 {
			// One stall can put a percentile anywhere, so the load falls by half at most.
			load[model.Model] = max(int(float64(load[model.Model])*max(0.9/over, 0.5)), 1)
		}
	}
	return load
}
