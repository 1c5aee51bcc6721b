package llamacpp

import (
	"cmp"
	"encoding/binary"
	"math"

	"neso/internal/backend/llamacpp/generator"
	"neso/internal/llm"
	"neso/internal/tensor"
)

// An answer gathers updates, and turns what is new since the last response into tensors.
type answer struct {
	wanted                     []output
	choices                    []choice
	perChoice                  tensor.Shape
	withSteps                  bool
	promptTokens, cachedTokens int
}

type choice struct {
	text, steps []byte // steps is a JSON list that is still open
	tokens      int
	logprob     float64
	finish      string
}

func newAnswer(wanted []output, sampling llm.Sampling, promptTokens int) *answer {
	return &answer{
		wanted: wanted, choices: make([]choice, sampling.N), perChoice: tensor.Shape{int64(sampling.N)},
		withSteps: sampling.Logprobs != nil, promptTokens: promptTokens,
	}
}

// begin puts text at the start of each choice.
func (a *answer) begin(text string) {
	for i := range a.choices {
		a.choices[i].text = []byte(text)
	}
}

func (a *answer) add(update generator.Update) {
	a.cachedTokens = update.CachedTokens
	for i, delta := range update.Choices {
		c := &a.choices[i]
		c.text = append(c.text, delta.Text...)
		c.tokens += delta.Tokens
		c.logprob, c.finish = delta.CumulativeLogprob, delta.Finish
		for j := 0; a.withSteps && j < len(delta.Steps); j++ {
			separator := byte(',')
			if len(c.steps) == 0 {
				separator = '['
			}
			encoded, _ := delta.Steps[j].MarshalJSON() // it leaves no number that JSON lacks
			c.steps = append(append(c.steps, separator), encoded...)
		}
	}
}

// take allocates twice, however many outputs there are: it runs for every token.
func (a *answer) take() []tensor.Tensor {
	const mostFixedBytes = 40 // of a choice, in lengths, numbers and the finish reason
	size := 0
	for i := range a.choices {
		size += mostFixedBytes + len(a.choices[i].text) + len(a.choices[i].steps)
	}
	data, tensors := make([]byte, 0, size), make([]tensor.Tensor, len(a.wanted))
	for i, o := range a.wanted {
		start, shape := len(data), a.perChoice
		switch o {
		case numInputTokens:
			data, shape = binary.LittleEndian.AppendUint32(data, uint32(a.promptTokens)), one
		case numCachedTokens:
			data, shape = binary.LittleEndian.AppendUint32(data, uint32(a.cachedTokens)), one
		default:
			for j := range a.choices {
				data = a.appendElement(data, o, &a.choices[j])
			}
		}
		tensors[i] = tensor.Tensor{Name: outputs[o].Name, Type: outputs[o].Type, Shape: shape, Data: data[start:len(data):len(data)]}
	}
	for i := range a.choices {
		c := &a.choices[i]
		c.text, c.steps, c.tokens = c.text[:0], c.steps[:0], 0
	}
	return tensors
}

func (a *answer) appendElement(data []byte, o output, c *choice) []byte {
	switch {
	case o == textOutput:
		return tensor.AppendString(data, c.text)
	case o == finishReason:
		return tensor.AppendString(data, cmp.Or(c.finish, llm.Unfinished))
	case o == cumulativeLogprob:
		return binary.LittleEndian.AppendUint32(data, math.Float32bits(float32(c.logprob)))
	case o == numOutputTokens:
		return binary.LittleEndian.AppendUint32(data, uint32(c.tokens))
	case !a.withSteps:
		return tensor.AppendString(data, "null")
	case len(c.steps) == 0:
		return tensor.AppendString(data, "[]")
	default:
		c.steps = append(c.steps, ']')
		return tensor.AppendString(data, c.steps)
	}
}
