package openai

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"unicode/utf8"

	"neso/internal/api/httpapi/codec"
	"neso/internal/llm"
)

func appendChatLogprobs(dst []byte, steps []llm.Step, likeliest int) []byte {
	dst = appendList(append(dst, `{"refusal":null,"content":`...), steps, func(dst []byte, _ int, step llm.Step) []byte {
		dst = append(appendCandidate(dst, step[0]), `,"top_logprobs":`...)
		// The chosen token is in the step whatever its rank, and then sorts last.
		top := byLikelihood(step)[:min(likeliest, len(step))]
		dst = appendList(dst, top, func(dst []byte, _ int, c llm.Candidate) []byte { return append(appendCandidate(dst, c), '}') })
		return append(dst, '}')
	})
	return append(dst, '}')
}

// appendCandidate leaves its object open.
func appendCandidate(dst []byte, c llm.Candidate) []byte {
	dst = codec.AppendString(append(dst, `{"token":`...), c.Text)
	dst = appendFloat(append(dst, `,"logprob":`...), c.Logprob)
	return appendList(append(dst, `,"bytes":`...), []byte(c.Text), func(dst []byte, _ int, b byte) []byte {
		return strconv.AppendInt(dst, int64(b), 10)
	})
}

// appendCompletionLogprobs takes the offset of the first step's token.
func appendCompletionLogprobs(dst []byte, steps []llm.Step, offset int) []byte {
	dst = appendList(append(dst, `{"tokens":`...), steps, func(dst []byte, _ int, step llm.Step) []byte {
		return codec.AppendString(dst, spell(step[0].Text))
	})
	dst = appendList(append(dst, `,"token_logprobs":`...), steps, func(dst []byte, _ int, step llm.Step) []byte {
		return appendFloat(dst, step[0].Logprob)
	})
	dst = appendList(append(dst, `,"text_offset":`...), steps, func(dst []byte, _ int, step llm.Step) []byte {
		dst = strconv.AppendInt(dst, int64(offset), 10)
		offset += characters(step[0].Text)
		return dst
	})
	dst = appendList(append(dst, `,"top_logprobs":`...), steps, func(dst []byte, _ int, step llm.Step) []byte {
		dst = append(dst, '{')
		sorted := byLikelihood(step)
		for i, c := range sorted {
			// Two tokens may have one text, and an object has room for the likelier only.
			if !slices.ContainsFunc(sorted[:i], func(other llm.Candidate) bool { return other.Text == c.Text }) {
				dst = append(appendFloat(append(codec.AppendString(dst, spell(c.Text)), ':'), c.Logprob), ',')
			}
		}
		return append(dst[:len(dst)-1], '}')
	})
	return append(dst, '}')
}

func byLikelihood(step llm.Step) []llm.Candidate {
	return slices.SortedStableFunc(slices.Values(step), func(a, b llm.Candidate) int {
		return cmp.Or(cmp.Compare(b.Logprob, a.Logprob), cmp.Compare(a.Rank, b.Rank))
	})
}

// spell writes a token that is not whole characters as OpenAI does: `bytes:\xe2\x80`.
func spell(token string) string {
	if utf8.ValidString(token) {
		return token
	}
	spelt := []byte("bytes:")
	for _, b := range []byte(token) {
		spelt = fmt.Appendf(spelt, `\x%02x`, b)
	}
	return string(spelt)
}

// characters counts those that begin in a token.
func characters(token string) (count int) {
	for _, b := range []byte(token) {
		if utf8.RuneStart(b) {
			count++
		}
	}
	return count
}
