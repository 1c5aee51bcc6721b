package generator

import (
	"errors"
	"math/rand/v2"
	"time"

	"neso/internal/backend/llamacpp/generator/gbnf"
	"neso/internal/llm"
)

var errNoToken = errors.New("no token is possible, since every logit is NaN or ruled out; the model's weights may be corrupt")

// A recipe is what the choices of a request share.
type recipe struct {
	lexicon                  *lexicon
	maxTokens                int
	stopTokens, promptTokens map[int32]bool
	// premature are the tokens that min_tokens rules out.
	premature []int32
	// These are nil without a grammar.
	matcher *gbnf.Matcher
	entries []entry
}

// A sequence is one choice of a request. It belongs to the scheduler's goroutine.
type sequence struct {
	*recipe
	job   *job
	index int
	// tokens are the prompt's and then the generated ones.
	tokens    []int32
	generated int
	counts    map[int32]int
	random    *rand.Rand
	cursor    gbnf.Cursor
	text      transcript
	finished  bool

	order     uint64
	slot      *slot // nil unless it is running
	waited    bool
	lastToken time.Time
}

func (q *sequence) over() bool { return q.finished || q.job.ended.Load() }

// pending is the tokens that the KV cache lacks.
func (q *sequence) pending() []int32 { return q.tokens[len(q.slot.tokens):] }

func (q *sequence) streaming() bool { return q.generated > 0 && len(q.pending()) == 1 }

// advance chooses the next token, and posts it. It changes logits.
func (q *sequence) advance(s *sampler, logits []float32) error {
	p := &q.job.Sampling
	if p.Logprobs != nil {
		s.keepRaw(logits)
	}
	q.adjust(logits)
	token, err := q.choose(s, logits)
	if err != nil {
		return err
	}
	q.tokens = append(q.tokens, token)
	q.generated++
	q.counts[token]++

	var step llm.Step
	if p.Logprobs != nil {
		step = s.logprobs(token, *p.Logprobs)
		for i := range step {
			step[i].Text = q.lexicon.Piece(step[i].Token)
		}
	}
	e := q.lexicon.entry(token)
	stopped := q.stopTokens[token] || e.ends && (!p.IgnoreEOS || q.matcher != nil)
	if e.special && p.SkipSpecialTokens || stopped && !p.IncludeStop {
		e.piece = ""
	}
	finish := ""
	switch hitStop := q.text.add(e.piece, q.generated > p.MinTokens); {
	case stopped || hitStop || q.matcher != nil && q.cursor.Finished():
		finish = llm.Stopped
	case q.generated >= q.maxTokens:
		finish = llm.OutOfTokens
	}
	q.finished = finish != ""
	q.job.post(q.index, q.text.take(q.finished), step, finish)
	return nil
}

// adjust applies biases and penalties in vLLM's order.
func (q *sequence) adjust(logits []float32) {
	p := &q.job.Sampling
	for token, bias := range p.LogitBias {
		logits[token] += bias
	}
	if p.RepetitionPenalty != 1 {
		penalize := func(token int32) {
			if logits[token] > 0 {
				logits[token] /= float32(p.RepetitionPenalty)
			} else {
				logits[token] *= float32(p.RepetitionPenalty)
			}
		}
		for token := range q.promptTokens {
			penalize(token)
		}
		for token := range q.counts {
			if !q.promptTokens[token] {
				penalize(token)
			}
		}
	}
	if p.FrequencyPenalty != 0 || p.PresencePenalty != 0 {
		for token, count := range q.counts {
			logits[token] -= float32(p.FrequencyPenalty*float64(count) + p.PresencePenalty)
		}
	}
	if q.generated < p.MinTokens {
		for _, token := range q.premature {
			logits[token] = impossible
		}
	}
}

// choose masks the vocabulary by the grammar only if a free choice breaks it.
func (q *sequence) choose(s *sampler, logits []float32) (int32, error) {
	token, ok := s.sample(logits, &q.job.Sampling, q.random)
	if !ok {
		return 0, errNoToken
	}
	if q.matcher == nil {
		return token, nil
	}
	q.matcher.NewToken()
	next, ok := q.allows(token)
	if !ok {
		for candidate := range int32(len(logits)) {
			if _, ok := q.allows(candidate); !ok {
				logits[candidate] = impossible
			}
		}
		if token, ok = s.sample(logits, &q.job.Sampling, q.random); ok {
			next, ok = q.allows(token)
		}
	}
	switch {
	case q.matcher.Err() != nil:
		return 0, badGrammar(q.matcher.Err())
	case !ok:
		return 0, badGrammar(errors.New("it allows none of the model's tokens next"))
	}
	q.cursor = next
	return token, nil
}

func (q *sequence) allows(token int32) (gbnf.Cursor, bool) {
	e := &q.entries[token]
	switch {
	case e.ends && q.cursor.Complete():
		return q.cursor, true
	case e.ends || e.special && q.job.Sampling.SkipSpecialTokens:
		return q.matcher.Advance(q.cursor, token, "") // it would not appear in the text
	default:
		return q.matcher.Advance(q.cursor, token, e.piece)
	}
}
