package language

import (
	"strings"
	"time"

	"neso/internal/llm"
	"neso/internal/perf"
)

// unknown stands for a count that the server did not give.
const unknown = -1

// A piece is a part of an answer that had something in it.
type piece struct {
	at                   time.Time
	bytes, words, tokens int
}

// An answer is what has come of a request. A caller reuses it.
type answer struct {
	pieces                 []piece
	prompt, cached, output int
	finish                 string
	finishedAt             time.Time
	gaps                   []time.Duration
}

func (a *answer) reset() {
	*a = answer{pieces: a.pieces[:0], gaps: a.gaps[:0], prompt: unknown, output: unknown}
}

// add notes text that has just come, with its count of tokens or unknown.
func (a *answer) add(text string, tokens int) {
	if tokens != unknown {
		tokens = min(tokens, MostTokens) // a server's count must not overflow the sums
		a.output = min(max(a.output, 0), MostTokens) + tokens
	}
	if text != "" || tokens > 0 {
		a.pieces = append(a.pieces, piece{time.Now(), len(text), max(countWords(text), 1), tokens})
	}
}

func (a *answer) end(reason string) {
	if reason != "" && reason != llm.Unfinished {
		a.finish, a.finishedAt = reason, time.Now()
	}
}

func countWords(text string) (count int) {
	for range strings.FieldsSeq(text) {
		count++
	}
	return count
}

func (a *answer) outcome(r request, streamed bool) perf.Outcome {
	o := perf.Outcome{Rows: len(r.prompts), PromptTokens: a.prompt, CachedTokens: a.cached, OutputTokens: a.output}
	if a.prompt == unknown {
		o.PromptTokens, o.Estimated = 0, true
		for _, prompt := range r.prompts {
			o.PromptTokens += countWords(prompt)
		}
	}
	if r.maxTokens == 0 {
		o.OutputTokens = 0
	} else if a.output == unknown {
		o.OutputTokens, o.Estimated = a.estimate(r.maxTokens), true
	}
	if streamed && len(a.pieces) > 0 {
		o.FirstResponse, o.Responses = a.pieces[0].at, len(a.pieces)
		o.Gaps = a.spread(min(o.OutputTokens, MostTokens))
	}
	return o
}

func (a *answer) estimate(limit int) (tokens int) {
	if a.finish == llm.OutOfTokens {
		return limit
	}
	for _, p := range a.pieces {
		tokens += p.words
	}
	return tokens
}

// spread returns a gap for each token after the first. The tokens of a piece share the wait for
// it equally, so those of the first have none. A lone piece says nothing of gaps.
func (a *answer) spread(total int) []time.Duration {
	if len(a.pieces) < 2 {
		return nil
	}
	a.apportion(total)
	previous := a.pieces[0].at
	for _, p := range a.pieces {
		for range p.tokens {
			a.gaps = append(a.gaps, p.at.Sub(previous)/time.Duration(p.tokens))
		}
		previous = p.at
	}
	return a.gaps[1:]
}

// apportion gives each piece its tokens, unless the server has: one each, and the rest by length.
func (a *answer) apportion(total int) {
	counted, allBytes := 0, 0
	for _, p := range a.pieces {
		counted, allBytes = counted+max(p.tokens, 0), allBytes+p.bytes
	}
	if counted == total && a.pieces[0].tokens > 0 {
		return
	}
	spare := max(total-len(a.pieces), 0)
	if last := &a.pieces[len(a.pieces)-1]; spare > 0 && a.finishedAt.After(last.at) {
		last.at = a.finishedAt // the last tokens may have had no text, as ends of text that are ignored
	}
	bytes, given := 0, 0
	for i := range a.pieces {
		bytes += a.pieces[i].bytes
		due := spare * bytes / max(allBytes, 1)
		a.pieces[i].tokens, given = 1+due-given, due
	}
}
