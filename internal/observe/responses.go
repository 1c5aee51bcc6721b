package observe

import (
	"strconv"
	"time"

	"neso/internal/pb"
)

// An Outcome is what became of one response, in the terms of Triton's response_stats.
type Outcome int

// The outcomes.
const (
	Succeeded Outcome = iota
	Failed
	Empty // the model worked, and had nothing to send
	Cancelled
)

// lastPlace also counts all later responses, or an endless stream would grow the statistics for ever.
const lastPlace = 1<<14 - 1

// Responses sums what a model reports of its responses, by their place among their request's.
type Responses map[uint64]responseTotals

// The fields are exported to travel from a worker.
type responseTotals struct {
	Infer, Output tally
	Outcomes      [Cancelled + 1]tally
}

type tally struct{ Count, NS uint64 }

func (t *tally) add(other tally) { t.Count, t.NS = t.Count+other.Count, t.NS+other.NS }

func (t tally) message() *pb.StatisticDuration { return duration(t.Count, t.NS) }

// Count adds a response that took infer to compute, and then output to be handed over.
func (r Responses) Count(place uint64, outcome Outcome, infer, output time.Duration) {
	var one responseTotals
	one.Outcomes[outcome] = tally{1, uint64(infer + output)}
	if outcome != Cancelled {
		one.Infer = tally{1, uint64(infer)}
	}
	if outcome == Succeeded || outcome == Failed && output > 0 {
		one.Output = tally{1, uint64(output)}
	}
	r.add(place, one)
}

func (r Responses) add(place uint64, more responseTotals) {
	place = min(place, lastPlace)
	totals := r[place]
	totals.Infer.add(more.Infer)
	totals.Output.add(more.Output)
	for i := range totals.Outcomes {
		totals.Outcomes[i].add(more.Outcomes[i])
	}
	r[place] = totals
}

// RecordResponses adds to the version's response_stats.
func (s *ModelStats) RecordResponses(more Responses) {
	s.responsesMu.Lock()
	defer s.responsesMu.Unlock()
	if s.responses == nil {
		s.responses = Responses{}
	}
	for place, totals := range more {
		s.responses.add(place, totals)
	}
}

func (s *ModelStats) responseStats() map[string]*pb.InferResponseStatistics {
	s.responsesMu.Lock()
	defer s.responsesMu.Unlock()
	if len(s.responses) == 0 {
		return nil
	}
	stats := make(map[string]*pb.InferResponseStatistics, len(s.responses))
	for place, t := range s.responses {
		stats[strconv.FormatUint(place, 10)] = &pb.InferResponseStatistics{
			ComputeInfer: t.Infer.message(), ComputeOutput: t.Output.message(),
			Success: t.Outcomes[Succeeded].message(), Fail: t.Outcomes[Failed].message(),
			EmptyResponse: t.Outcomes[Empty].message(), Cancel: t.Outcomes[Cancelled].message(),
		}
	}
	return stats
}
