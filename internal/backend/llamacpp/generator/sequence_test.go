package generator

import (
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"neso/internal/infer"
	"neso/internal/llm"
)

var pieces = fakeVocabulary{"a", "b", "ab", "\xc3", "\xa9", "<end>", "<mark>"}

const tokenA, tokenB, tokenAB, tokenLead, tokenTail, tokenEnd, tokenMark = 0, 1, 2, 3, 4, 5, 6

// play runs a model that would say script, and otherwise likes tokens in the order of their ids.
func play(request Request, script ...int32) (Delta, error) {
	j, err := prepare(request, newLexicon(pieces), 100)
	if err != nil {
		return Delta{}, err
	}
	for q := j.sequences[0]; !q.finished; {
		logits := []float32{2, 1.5, 1, -1, -2, -3, -4}
		if q.generated < len(script) {
			logits[script[q.generated]] = 10
		}
		if err := q.advance(new(sampler), logits); err != nil {
			return Delta{}, err
		}
	}
	j.announce()
	update, _, err := j.take()
	return update.Choices[0], err
}

func TestEachParameterHasItsMeaning(t *testing.T) {
	type sampling = llm.Sampling
	for name, c := range map[string]struct {
		set          func(*sampling)
		grammar      string
		script       []int32
		text, finish string
		tokens       int
	}{
		"max_tokens":          {nil, "", nil, "aaaaa", "length", 5},
		"the end":             {nil, "", []int32{tokenB, tokenEnd}, "b", "stop", 2},
		"ignore_eos":          {func(s *sampling) { s.IgnoreEOS = true }, "", []int32{tokenEnd}, "aaaa", "length", 5},
		"min_tokens":          {func(s *sampling) { s.MinTokens = 2 }, "", []int32{tokenEnd, tokenEnd, tokenEnd}, "aa", "stop", 3},
		"min_tokens and stop": {func(s *sampling) { s.MinTokens, s.Stop = 2, []string{"a"} }, "", nil, "aa", "stop", 3},
		"stop token":          {func(s *sampling) { s.StopTokenIDs = []int32{tokenB} }, "", []int32{tokenA, tokenB}, "a", "stop", 2},
		"stop token, kept":    {func(s *sampling) { s.StopTokenIDs, s.IncludeStop = []int32{tokenB}, true }, "", []int32{tokenA, tokenB}, "ab", "stop", 2},
		"stop across tokens":  {func(s *sampling) { s.Stop = []string{"ba"} }, "", []int32{tokenAB, tokenAB}, "a", "stop", 2},
		"special tokens":      {func(s *sampling) { s.SkipSpecialTokens = false }, "", []int32{tokenMark, tokenEnd}, "<mark>", "stop", 2},
		"split characters":    {nil, "", []int32{tokenLead, tokenTail, tokenTail, tokenMark, tokenLead}, "é\uFFFD\uFFFD", "length", 5},
		"logit_bias":          {func(s *sampling) { s.LogitBias = map[int32]float32{tokenA: -1} }, "", nil, "bbbbb", "length", 5},
		"presence_penalty":    {func(s *sampling) { s.PresencePenalty = 0.6 }, "", nil, "abaaa", "length", 5},
		"frequency_penalty":   {func(s *sampling) { s.FrequencyPenalty = 0.6 }, "", nil, "abaabb", "length", 5},
		// The prompt has b, so the logits begin as 2, 0.5 and 1.
		"repetition_penalty": {func(s *sampling) { s.RepetitionPenalty = 3 }, "", nil, "aabaaa", "length", 5},
		"grammar":            {nil, `root ::= "bé" "ab"`, []int32{tokenEnd, tokenMark}, "béab", "stop", 5},
		"grammar, open":      {func(s *sampling) { s.IgnoreEOS = true }, `root ::= "b"+`, []int32{tokenEnd, tokenEnd}, "b", "stop", 2},
		"grammar of tokens":  {nil, `root ::= <mark> !<[0-1]>`, nil, "ab", "stop", 2},
		"grammar, unseen":    {nil, `root ::= [^a]+`, []int32{tokenMark}, "bbbbb", "length", 5},
	} {
		request := greedy([]int32{tokenB}, 5)
		if request.Grammar = c.grammar; c.set != nil {
			c.set(&request.Sampling)
		}
		if got, err := play(request, c.script...); err != nil || got.Text != c.text || got.Finish != c.finish || got.Tokens != c.tokens {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestLogprobsComeBeforeAnyParameter(t *testing.T) {
	request := greedy([]int32{tokenB}, 2)
	request.Sampling.Logprobs, request.Sampling.LogitBias = new(1), map[int32]float32{tokenAB: 50}
	want := 1 - math.Log(math.Exp(2)+math.Exp(1.5)+math.E+math.Exp(-1)+math.Exp(-2)+math.Exp(-3)+math.Exp(-4))
	got, err := play(request)
	if err != nil || math.Abs(got.CumulativeLogprob-2*want) > 1e-4 || got.Steps[1][0].Rank != 3 || got.Steps[1][0].Text != "ab" || got.Steps[1][1].Text != "a" {
		t.Errorf("got %+v, %v; want %v for each", got, err, want)
	}
}

func TestBadRequestsAreRefused(t *testing.T) {
	for want, spoil := range map[string]func(*Request){
		"the prompt is empty": func(r *Request) { r.Prompt = nil },
		"has 100 tokens, and the model's context length is 100": func(r *Request) { r.Prompt = make([]int32, 100) },
		"the prompt has the token 7":                            func(r *Request) { r.Prompt = []int32{7} },
		"logit_bias has the token -1":                           func(r *Request) { r.Sampling.LogitBias = map[int32]float32{-1: 1} },
		"stop_token_ids has the token 9":                        func(r *Request) { r.Sampling.StopTokenIDs = []int32{9} },
		"n must be":                                             func(r *Request) { r.Sampling.N = 0 },
		"max_tokens must be":                                    func(r *Request) { r.Sampling.MaxTokens = new(0) },
		"must be finite":                                        func(r *Request) { r.Sampling.TopP = math.NaN() },
		"left-recursive":                                        func(r *Request) { r.Grammar = `root ::= root "a"` },
		"allows none of the model's tokens":                     func(r *Request) { r.Grammar = `root ::= "az"` },
	} {
		request := greedy([]int32{tokenA}, 5)
		spoil(&request)
		if _, err := play(request); infer.CodeOf(err) != infer.InvalidArgument || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestTextEndsAtTheStopStringHoweverItIsCut(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	word := func(length int) (w string) {
		for range length {
			w += []string{"a", "b", "é", "€"}[random.IntN(4)]
		}
		return w
	}
	for range 3000 {
		whole, stop := word(random.IntN(20)), word(1+random.IntN(4))
		text := transcript{stops: []string{"never", stop}, includeStop: random.IntN(2) == 0}
		want, _, wantStop := strings.Cut(whole, stop)
		if wantStop && text.includeStop {
			want += stop
		}
		got, stopped := "", false
		for rest, last := whole, false; !last; {
			cut := min(len(rest), random.IntN(6))
			stopped = text.add(rest[:cut], true)
			rest = rest[cut:]
			last = stopped || rest == ""
			sent := slices.Clone(text.take(last))
			if got += string(sent); !utf8.Valid(sent) || !last && len(whole)-len(rest)-len(got) > len(stop)+2 {
				t.Fatalf("%q until %q: sent %q, with %q to come", whole, stop, got, rest)
			}
		}
		if got != want || stopped != wantStop {
			t.Fatalf("%q until %q: got %q, %v", whole, stop, got, stopped)
		}
	}
}
