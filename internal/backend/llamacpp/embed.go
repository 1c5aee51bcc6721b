package llamacpp

import (
	"bytes"
	"encoding/json"
	"fmt"

	"neso/internal/infer"
	"neso/internal/llm"
	"neso/internal/tensor"
)

const embeddingForm = `{"input": TEXT or [TOKEN, ...], "pooling_params": {"dimensions": [N]}}`

// embed answers as a generation with one choice and no tokens would, whose text is the vector.
func (in *instance) embed(r *infer.Request, text []byte, wanted []output) ([]tensor.Tensor, error) {
	var input json.RawMessage
	request := llm.Embedding{Input: &input}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&request); err != nil {
		return nil, infer.Invalidf("%s: %w; expected %s", llm.EmbeddingRequest, err, embeddingForm)
	}
	dimensions := 0
	if asked := request.Pooling.Dimensions; len(asked) > 0 {
		if dimensions = asked[0]; len(asked) > 1 || dimensions < 1 {
			return nil, infer.Invalidf("%s: dimensions is %v; expected a list of one positive number", llm.EmbeddingRequest, asked)
		}
	}
	tokens, err := in.embeddingTokens(r, input)
	if err != nil {
		return nil, err
	}
	g, done := in.replicas.take()
	defer done()
	vector, err := g.Embed(r.Context, tokens, dimensions)
	if err != nil {
		return nil, err
	}
	a := newAnswer(wanted, llm.Sampling{N: 1}, len(tokens))
	a.choices[0].finish = llm.Stopped
	if a.choices[0].text, err = json.Marshal(vector); err != nil {
		return nil, fmt.Errorf("its vector is not finite, so its weights may be damaged: %w", err)
	}
	return a.take(), nil
}

func (in *instance) embeddingTokens(r *infer.Request, input json.RawMessage) (tokens []int32, err error) {
	var text string
	switch {
	case json.Unmarshal(input, &text) == nil:
		return in.tokenize(r, text)
	case json.Unmarshal(input, &tokens) == nil:
		return tokens, nil
	default:
		return nil, infer.Invalidf("%s: input is neither a text nor a list of token ids; expected %s", llm.EmbeddingRequest, embeddingForm)
	}
}
