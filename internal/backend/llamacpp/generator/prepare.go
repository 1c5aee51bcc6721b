package generator

import (
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"neso/internal/backend/llamacpp/generator/gbnf"
	"neso/internal/infer"
	"neso/internal/llm"
)

const maxChoices = 1024

func checkTokens(what string, tokens []int32, vocabularySize int) error {
	for _, token := range tokens {
		if token < 0 || int(token) >= vocabularySize {
			return infer.Invalidf("%s has the token %d, and the vocabulary runs from 0 to %d", what, token, vocabularySize-1)
		}
	}
	return nil
}

// checkSampling refuses what the sampler could not work with. Narrower ranges are a protocol's affair.
func checkSampling(s llm.Sampling, vocabularySize int) error {
	sum := s.Temperature + s.TopP + s.MinP + s.PresencePenalty + s.FrequencyPenalty + s.RepetitionPenalty
	switch {
	case s.N < 1 || s.N > maxChoices:
		return infer.Invalidf("n must be from 1 to %d, not %d", maxChoices, s.N)
	case s.MaxTokens != nil && *s.MaxTokens < 1:
		return infer.Invalidf("max_tokens must be at least 1, not %d", *s.MaxTokens)
	case s.Logprobs != nil && *s.Logprobs < 0:
		return infer.Invalidf("logprobs cannot be negative")
	case math.IsNaN(sum) || math.IsInf(sum, 0):
		return infer.Invalidf("sampling parameters must be finite")
	case s.Temperature < 0 || s.TopP <= 0 || s.TopP > 1 || s.MinP < 0 || s.MinP > 1 || s.RepetitionPenalty <= 0:
		return infer.Invalidf("temperature, top_p, min_p or repetition_penalty is out of range")
	case slices.Contains(s.Stop, ""):
		return infer.Invalidf("a stop string cannot be empty")
	}
	if err := checkTokens("stop_token_ids", s.StopTokenIDs, vocabularySize); err != nil {
		return err
	}
	return checkTokens("logit_bias", slices.Collect(maps.Keys(s.LogitBias)), vocabularySize)
}

// prepare checks a request and does all that need not wait for the scheduler's goroutine.
func prepare(r Request, v *lexicon, contextLength int) (*job, error) {
	switch {
	case len(r.Prompt) == 0:
		return nil, infer.Invalidf("the prompt is empty")
	case len(r.Prompt) >= contextLength:
		return nil, infer.Invalidf("the prompt has %d tokens, and the model's context length is %d tokens, which must also hold the answer; shorten the prompt",
			len(r.Prompt), contextLength)
	}
	if err := checkTokens("the prompt", r.Prompt, v.Size()); err != nil {
		return nil, err
	}
	if err := checkSampling(r.Sampling, v.Size()); err != nil {
		return nil, err
	}
	if r.Arrival.IsZero() {
		r.Arrival = time.Now()
	}
	// The scheduler may read these for a moment after a cancelled caller has returned.
	r.Prompt, r.Sampling.LogitBias = slices.Clip(slices.Clone(r.Prompt)), maps.Clone(r.Sampling.LogitBias)
	s := r.Sampling

	shared := &recipe{lexicon: v, maxTokens: contextLength - len(r.Prompt), stopTokens: setOf(s.StopTokenIDs)}
	if s.MaxTokens != nil {
		shared.maxTokens = min(shared.maxTokens, *s.MaxTokens)
	}
	if s.RepetitionPenalty != 1 {
		shared.promptTokens = setOf(r.Prompt)
	}
	if s.MinTokens > 0 {
		shared.premature = slices.Concat(v.endings(), s.StopTokenIDs)
	}
	var start gbnf.Cursor
	if r.Grammar != "" {
		grammar, err := gbnf.Parse(r.Grammar, v.find)
		if err != nil {
			return nil, badGrammar(err)
		}
		shared.matcher, shared.entries = grammar.NewMatcher(), v.entries()
		if start = shared.matcher.Start(); shared.matcher.Err() != nil {
			return nil, badGrammar(shared.matcher.Err())
		}
	}
	seed := rand.Uint64()
	if s.Seed != nil {
		seed = uint64(*s.Seed)
	}

	j := newJob(r)
	for i := range s.N {
		j.sequences = append(j.sequences, &sequence{
			recipe: shared, job: j, index: i, tokens: r.Prompt, cursor: start, counts: map[int32]int{},
			random: rand.New(rand.NewPCG(0x9E3779B97F4A7C15*(seed+uint64(i)), seed+uint64(i))),
			text:   transcript{stops: s.Stop, includeStop: s.IncludeStop},
		})
	}
	return j, nil
}

func badGrammar(err error) error { return infer.Invalidf("cannot follow the grammar: %w", err) }

func setOf(tokens []int32) map[int32]bool {
	set := map[int32]bool{}
	for _, token := range tokens {
		set[token] = true
	}
	return set
}
