package openai

import (
	"fmt"

	"neso/internal/llm"
	"neso/internal/tensor"
)

// A tally is a number of tokens, which a model need not give.
type tally struct {
	tokens int64
	known  bool
}

func (t *tally) add(tokens int64) { t.tokens, t.known = t.tokens+tokens, true }

// take reads an output that each response repeats, if this one has it.
func (t *tally) take(outputs []tensor.Tensor, name string) {
	if tokens, ok := countAt(tensor.Find(outputs, name), 0); ok {
		*t = tally{tokens, true}
	}
}

// A usage is one prompt's tokens. The prompt counts once, however many choices it has.
type usage struct{ prompt, cached, completion tally }

func (u *usage) takePrompt(outputs []tensor.Tensor) {
	u.prompt.take(outputs, llm.NumInputTokens)
	u.cached.take(outputs, llm.NumCachedTokens)
}

// total is known only where every prompt's is.
func total(usages []usage) usage {
	sum := usage{tally{known: true}, tally{known: true}, tally{known: true}}
	plus := func(a, b tally) tally { return tally{a.tokens + b.tokens, a.known && b.known} }
	for _, u := range usages {
		sum = usage{plus(sum.prompt, u.prompt), plus(sum.cached, u.cached), plus(sum.completion, u.completion)}
	}
	return sum
}

func (u usage) known() bool { return u.prompt.known && u.completion.known }

func (u usage) appendTo(dst []byte) []byte {
	dst = fmt.Appendf(dst, `,"usage":{"prompt_tokens":%d,"completion_tokens":%d,"total_tokens":%d`,
		u.prompt.tokens, u.completion.tokens, u.prompt.tokens+u.completion.tokens)
	if u.cached.known {
		dst = fmt.Appendf(dst, `,"prompt_tokens_details":{"cached_tokens":%d}`, u.cached.tokens)
	}
	return append(dst, '}')
}
