package generator

import (
	"cmp"
	"math"
	"slices"

	"neso/internal/llm"
)

// keepRaw copies logits for logprobs, before sampling changes them.
func (s *sampler) keepRaw(logits []float32) { s.raw = append(s.raw[:0], logits...) }

// logprobs describes the chosen token and then the others among the k likeliest, without their text.
func (s *sampler) logprobs(chosen int32, k int) llm.Step {
	best := likeliest(s.raw).logit
	logTotal := float32(0)
	if !math.IsInf(float64(best), 0) {
		logTotal = float32(math.Log(s.weigh(s.raw, best, best+negligible, 1)))
	}
	candidate := func(token int32, rank int) llm.Candidate {
		logprob := float32(0)
		if s.raw[token] != best {
			logprob = s.raw[token] - best
		}
		return llm.Candidate{Token: token, Logprob: logprob - logTotal, Rank: rank}
	}

	rank, logit := 1, s.raw[chosen]
	for _, other := range s.raw {
		if other > logit {
			rank++
		}
	}
	step := llm.Step{candidate(chosen, rank)}
	if k == 0 {
		return step
	}
	top := s.top(s.raw, min(k, len(s.raw)))
	slices.SortFunc(top, func(a, b scored) int { return cmp.Or(cmp.Compare(b.logit, a.logit), cmp.Compare(a.token, b.token)) })
	for i, other := range top {
		if other.token == chosen {
			step[0].Rank = i + 1 // ties have ranks of their own
		} else if other.token >= 0 {
			step = append(step, candidate(other.token, i+1))
		}
	}
	return step
}
