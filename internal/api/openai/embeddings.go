package openai

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math"

	"neso/internal/api/httpapi/codec"
	"neso/internal/llm"
	"neso/internal/tensor"
)

type embeddingRequest struct {
	model      string
	prompts    []prompt
	dimensions int // 0 for all
	base64     bool
}

func (r *embeddingRequest) read(o *object) {
	r.model = o.take("model").required().text()
	v := o.take("input").required()
	r.prompts = readPrompts(v)
	for i, p := range r.prompts {
		if p.text == "" && p.tokens == nil {
			v.refuse(invalidValue, "has an empty string at index %d, which has no embedding; take it out", i)
		}
	}
	r.dimensions = int(o.take("dimensions").whole(1, math.MaxInt32))
	r.base64 = o.take("encoding_format").oneOf("float", "base64") == "base64"
	o.skip("user")
	o.decline(map[string]unsupported{"truncate_prompt_tokens": {}, "priority": {idle: "0"}, llm.AddSpecialTokens: {idle: "true"}})
}

// Embed answers POST /v1/embeddings.
func (s *Service) Embed(ctx context.Context, body []byte) (Reply, error) {
	var r embeddingRequest
	if err := parseBody(body, r.read); err != nil {
		return Reply{}, err
	}
	return s.withModel(ctx, r.model, func(m *model) (Reply, error) {
		forms, err := r.forms(m)
		if err != nil {
			return Reply{}, err
		}
		b := newBatch(ctx, m, forms, "input")
		defer b.close()
		vectors, usages := make([][]float32, len(forms)), make([]usage, len(forms))
		for !b.done() {
			a, err := b.next()
			if err != nil {
				return Reply{}, err
			}
			usages[a.prompt].takePrompt(a.Outputs)
			err = r.readVector(m, &a, &vectors[a.prompt])
			if a.Release(); err != nil {
				return Reply{}, err
			}
		}
		return Reply{Body: r.reply(vectors, total(usages).prompt)}, nil
	})
}

func (r *embeddingRequest) forms(m *model) ([]*form, error) {
	shared := m.newForm(false, llm.NumInputTokens)
	shared.set(m, llm.AddSpecialTokens, true)
	if !m.input(llm.SamplingParameters).GetOptional() {
		shared.set(m, llm.SamplingParameters, "{}")
	}
	forms := make([]*form, len(r.prompts))
	for i, p := range r.prompts {
		asked := llm.Embedding{Input: p.text}
		if p.tokens != nil {
			asked.Input = p.tokens
		}
		if r.dimensions > 0 {
			asked.Pooling.Dimensions = []int{r.dimensions}
		}
		encoded, err := json.Marshal(asked)
		if err == nil {
			forms[i], err = shared.with(m, "")
		}
		if err != nil {
			return nil, err
		}
		if !forms[i].set(m, llm.EmbeddingRequest, string(encoded)) {
			return nil, refuse("model", unsupportedParameter, "model %s gives no embeddings, as it has no BYTES input '%s'; use another model", m.quoted(), llm.EmbeddingRequest)
		}
	}
	return forms, nil
}

// readVector takes the vector from whichever response has it.
func (r *embeddingRequest) readVector(m *model, a *answer, vector *[]float32) error {
	texts := elementsOf(a.Outputs, llm.TextOutput)
	if text := texts.next(); len(text) > 0 {
		if err := json.Unmarshal(text, vector); err != nil {
			return m.failed("must give an embedding as a JSON list of numbers in '%s': %w", llm.TextOutput, err)
		}
	}
	switch {
	case !a.Final:
		return nil
	case len(*vector) == 0:
		return m.failed("gave no embedding in '%s'", llm.TextOutput)
	case r.dimensions > 0 && len(*vector) != r.dimensions:
		return refuse("dimensions", unsupportedParameter, "model %s gives %d dimensions where %d were asked for; leave 'dimensions' out", m.quoted(), len(*vector), r.dimensions)
	default:
		return nil
	}
}

func (r *embeddingRequest) reply(vectors [][]float32, used tally) []byte {
	body := append(codec.AppendString([]byte(`{"object":"list","model":`), r.model), `,"data":`...)
	body = appendList(body, vectors, func(dst []byte, i int, vector []float32) []byte {
		dst = fmt.Appendf(dst, `{"object":"embedding","index":%d,"embedding":`, i)
		if r.base64 {
			return append(base64.StdEncoding.AppendEncode(append(dst, '"'), tensor.AsBytes(vector)), `"}`...)
		}
		return append(appendList(dst, vector, func(dst []byte, _ int, x float32) []byte { return appendFloat(dst, x) }), '}')
	})
	if used.known {
		body = fmt.Appendf(body, `,"usage":{"prompt_tokens":%d,"total_tokens":%[1]d}`, used.tokens)
	}
	return append(body, '}')
}
