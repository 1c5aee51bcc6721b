package llamacpp

import (
	"fmt"
	"testing"

	"neso/internal/backend/llamacpp/generator"
	"neso/internal/llm"
	"neso/internal/tensor"
)

var everyOutput = []output{textOutput, finishReason, cumulativeLogprob, logprobs, numInputTokens, numOutputTokens, numCachedTokens}

func show(t *testing.T, tensors []tensor.Tensor) (text string) {
	for _, o := range tensors {
		must(t, o.Check())
		switch aligned := append([]byte(nil), o.Data...); o.Type {
		case tensor.FP32:
			text += fmt.Sprint(tensor.View[float32](aligned))
		case tensor.Uint32:
			text += fmt.Sprint(tensor.View[uint32](aligned))
		default:
			for element := range tensor.Strings(o.Data) {
				text += "<" + string(element) + ">"
			}
		}
		text += " "
	}
	return text
}

func TestAnAnswerGivesWhatIsNew(t *testing.T) {
	const step = `{"7":{"logprob":-1,"rank":1,"decoded_token":"a"}}`
	steps := []llm.Step{{{Token: 7, Logprob: -1, Rank: 1, Text: "a"}}}
	a := newAnswer(everyOutput, llm.Sampling{N: 2, Logprobs: new(0)}, 5)
	a.begin("Q:")
	a.add(generator.Update{CachedTokens: 3, Choices: []generator.Delta{{Text: "a", Tokens: 1, Steps: steps, CumulativeLogprob: -1}, {}}})
	a.add(generator.Update{CachedTokens: 3, Choices: []generator.Delta{{Text: "a", Tokens: 1, Steps: steps, CumulativeLogprob: -2, Finish: "stop"}, {}}})
	first := a.take()
	a.add(generator.Update{CachedTokens: 3, Choices: []generator.Delta{
		{CumulativeLogprob: -2, Finish: "stop"}, {Text: "a", Tokens: 1, Steps: steps, CumulativeLogprob: -1, Finish: "length"},
	}})
	if got, want := show(t, a.take()), "<><a> <stop><length> [-2 -1] <[]><["+step+"]> [5] [0 1] [3] "; got != want {
		t.Errorf("got %s\nwant %s", got, want)
	}
	if got, want := show(t, first), "<Q:aa><Q:> <stop><None> [-2 0] <["+step+","+step+"]><[]> [5] [2 0] [3] "; got != want {
		t.Errorf("got %s\nwant %s", got, want)
	}
}

func TestATokenCostsTwoAllocations(t *testing.T) {
	a := newAnswer(everyOutput, llm.Sampling{N: 1}, 5)
	update := generator.Update{Choices: []generator.Delta{{Text: " token", Tokens: 1, Finish: llm.OutOfTokens}}}
	if allocations := testing.AllocsPerRun(100, func() {
		a.add(update)
		a.take()
	}); allocations > 2 {
		t.Errorf("got %v", allocations)
	}
}
