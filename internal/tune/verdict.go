package tune

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"neso/internal/snapshot"
	"neso/internal/tune/result"
)

// margin is the least gain that counts. A smaller one is within the noise of a short measurement.
const margin = 1.05

// decide settles a run's outcome from the final measurements. winner is nil if the search
// preferred the original.
func decide(run *result.Run, original, winner *result.Trial) {
	goal, was := run.Goal, original.Measurement
	var is *result.Measurement
	if winner != nil {
		is = winner.Measurement
	}
	run.Original = original
	switch {
	case goal.Meets(is) && (!goal.Meets(was) || gain(goal, was, is) >= margin):
		run.Outcome, run.Winner, run.Summary = result.Improved, winner, whyItWins(goal, original, winner)
	case goal.Meets(was):
		run.Outcome, run.Rejected = result.Unchanged, winner
		run.Summary = fmt.Sprintf("The original stays, with %s: %s.", figures(goal, was), whyNot(goal, was, winner))
	case is != nil && (was == nil || goal.Excess(is)*margin <= goal.Excess(was)):
		run.Outcome, run.Winner = result.Impossible, winner
		run.Summary = fmt.Sprintf("Nothing that was tried meets the budget. The nearest is %v, with %s.", winner, misses(goal, is))
	case was != nil:
		run.Outcome, run.Rejected = result.Impossible, winner
		run.Summary = fmt.Sprintf("Nothing that was tried meets the budget. The nearest is the original, with %s.", misses(goal, was))
	default:
		run.Outcome, run.Rejected = result.Impossible, winner
		run.Summary = "Nothing came through the final measurement. The original failed: " + original.Error
	}
}

// gain is the factor by which is beats was in the objective.
func gain(goal result.Goal, was, is *result.Measurement) float64 {
	switch goal.Objective {
	case result.Latency:
		return was.Latency.At(goal.Percentile) / is.Latency.At(goal.Percentile)
	case result.Memory:
		return float64(was.MemoryBytes) / float64(is.MemoryBytes)
	case result.Power:
		return was.PowerWatts / is.PowerWatts
	default:
		return meanThroughput(is) / meanThroughput(was)
	}
}

// meanThroughput is geometric, so that starving one model for another's sake does not pay.
func meanThroughput(m *result.Measurement) float64 {
	var sum, count float64
	for _, model := range m.Models {
		if model.Latency != nil {
			sum, count = sum+math.Log(model.Throughput), count+1
		}
	}
	return math.Exp(sum / count)
}

func whyNot(goal result.Goal, was *result.Measurement, winner *result.Trial) string {
	switch {
	case winner == nil:
		return "nothing that was tried is clearly better"
	case winner.Measurement == nil:
		return fmt.Sprintf("the best trial (%v) failed when it was measured again: %s", winner, winner.Error)
	case !goal.Meets(winner.Measurement):
		return fmt.Sprintf("the best trial (%v) had %s when it was measured again", winner, misses(goal, winner.Measurement))
	default:
		return fmt.Sprintf("the best trial (%v) was not clearly better when it was measured again, at %.2f times the original's result",
			winner, gain(goal, was, winner.Measurement))
	}
}

func whyItWins(goal result.Goal, original, winner *result.Trial) string {
	was, is := original.Measurement, winner.Measurement
	var lead string
	switch {
	case was == nil:
		lead = "The winner serves where the original fails"
	case !goal.Meets(was):
		lead = "The winner meets the budget, where the original has " + misses(goal, was)
	case goal.Objective == result.Throughput:
		lead = fmt.Sprintf("The winner has %.2f times the original's throughput", gain(goal, was, is))
	default:
		lead = fmt.Sprintf("The winner's %s is %.0f%% lower than the original's", goal.Objective, 100-100/gain(goal, was, is))
	}
	var causes []string
	for i, s := range winner.Settings {
		if changes := causesOf(original.Settings[i], s, meanBatch(was, s.Model), meanBatch(is, s.Model)); len(changes) > 0 {
			causes = append(causes, s.Model+" "+strings.Join(changes, ", and "))
		}
	}
	return fmt.Sprintf("%s: %s.", lead, strings.Join(causes, "; "))
}

// causesOf says what differs in one model, and how that works.
func causesOf(was, is result.Settings, batchWas, batchIs float64) (causes []string) {
	if is.Variant != was.Variant {
		causes = append(causes, "runs as "+is.Variant)
	}
	switch {
	case batchWas > 0 && batchIs > 1.2*batchWas && is.DynamicBatching:
		causes = append(causes, fmt.Sprintf("computes %s rows at a time in place of %s, which share the fixed cost of an execution", number(batchIs), number(batchWas)))
	case is.MaxBatchSize == was.MaxBatchSize:
	case is.DynamicBatching:
		causes = append(causes, fmt.Sprintf("joins up to %d rows in a batch", is.MaxBatchSize))
	default:
		causes = append(causes, "runs each request as it comes")
	}
	switch is.QueueDelayUS {
	case was.QueueDelayUS:
	case 0:
		causes = append(causes, "does not wait for a batch to fill")
	default:
		causes = append(causes, fmt.Sprintf("waits up to %s ms for a batch to fill", number(float64(is.QueueDelayUS)/1000)))
	}
	if is.Instances != was.Instances {
		causes = append(causes, fmt.Sprintf("has %s in place of %d", result.Counted(is.Instances, "instance"), was.Instances))
	}
	switch is.Threads {
	case was.Threads:
	case 0:
		causes = append(causes, "leaves its threads to the server")
	default:
		causes = append(causes, "gives each execution "+result.Counted(is.Threads, "thread"))
	}
	return causes
}

func meanBatch(m *result.Measurement, model string) float64 {
	if m != nil {
		if at := slices.IndexFunc(m.Models, func(each result.ModelMeasurement) bool { return each.Model == model }); at >= 0 {
			return m.Models[at].MeanBatch
		}
	}
	return 0
}

// misses lists the constraints that m breaks.
func misses(goal result.Goal, m *result.Measurement) string {
	var missed []string
	if latency := m.Latency.At(goal.Percentile); goal.LatencyBudgetMS > 0 && latency > goal.LatencyBudgetMS {
		missed = append(missed, fmt.Sprintf("a p%d of %s ms against a budget of %s ms", goal.Percentile, number(latency), number(goal.LatencyBudgetMS)))
	}
	if m.LeastThroughput() < goal.MinThroughput {
		missed = append(missed, fmt.Sprintf("%s inferences/s against a minimum of %s", number(m.LeastThroughput()), number(goal.MinThroughput)))
	}
	if goal.MemoryBudgetBytes > 0 && m.MemoryBytes > goal.MemoryBudgetBytes {
		missed = append(missed, fmt.Sprintf("%s of memory against a budget of %s", snapshot.FormatSize(m.MemoryBytes), snapshot.FormatSize(goal.MemoryBudgetBytes)))
	}
	if goal.PowerBudgetWatts > 0 && m.PowerWatts > goal.PowerBudgetWatts {
		missed = append(missed, fmt.Sprintf("%s W against a budget of %s W", number(m.PowerWatts), number(goal.PowerBudgetWatts)))
	}
	return strings.Join(missed, " and ")
}

// Describe puts a trial in one line.
func Describe(goal result.Goal, row *result.Trial) string {
	what := fmt.Sprintf("%v, %s: ", row, result.Counted(row.Concurrency, "client"))
	if row.Measurement == nil {
		return what + "failed: " + row.Error
	}
	return what + figures(goal, row.Measurement)
}

func figures(goal result.Goal, m *result.Measurement) string {
	text := fmt.Sprintf("%s inferences/s, p%d %s ms, %s", number(m.Throughput), goal.Percentile, number(m.Latency.At(goal.Percentile)), snapshot.FormatSize(m.MemoryBytes))
	if m.PowerWatts > 0 {
		text += ", " + number(m.PowerWatts) + " W"
	}
	return text
}

// number has three digits, or as many as its whole part.
func number(x float64) string {
	if x >= 100 {
		return strconv.FormatFloat(x, 'f', 0, 64)
	}
	return strconv.FormatFloat(x, 'g', 3, 64)
}
