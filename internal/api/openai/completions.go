package openai

import (
	"bytes"
	"context"

	"neso/internal/api/httpapi/codec"
	"neso/internal/llm"
)

const (
	// mostPrompts bounds the texts to embed, and the choices of all prompts together.
	mostPrompts      = 2048
	mostEchoed       = 64 << 20
	defaultMaxTokens = 16
)

// A prompt is text, or else tokens.
type prompt struct {
	text   string
	tokens []int32
}

// readPrompts reads a string, a list of token ids, or a list of either.
func readPrompts(v value) (prompts []prompt) {
	items := []value{v}
	if v.opens('[') {
		if first := bytes.TrimSpace(v.raw[1:])[0]; first == '"' || first == '[' {
			items = v.list(mostPrompts)
		}
	}
	for _, item := range items {
		if !item.opens('[') {
			prompts = append(prompts, prompt{text: item.text()})
		} else if tokens := item.tokens(); len(tokens) > 0 {
			prompts = append(prompts, prompt{tokens: tokens})
		} else {
			item.refuse(invalidValue, "is an empty list; send text or token ids")
		}
	}
	return prompts
}

type completionRequest struct {
	options
	prompts []prompt
	echo    bool
}

func (r *completionRequest) read(o *object) {
	r.options.read(o)
	if r.maxTokens == 0 {
		r.set(setting{key: maxTokensKey, value: int64(defaultMaxTokens)})
		r.maxTokens = defaultMaxTokens
	}
	if v := o.take(logprobsKey); v.present() {
		r.askForLogprobs(int(v.whole(0, llm.MostLogprobs)))
	}
	v := o.take("prompt").required()
	if r.prompts = readPrompts(v); len(r.prompts)*r.choices > mostPrompts {
		v.refuse(invalidValue, "has %d prompts of %d choices each, and the limit is %d choices; send fewer", len(r.prompts), r.choices, mostPrompts)
	}
	v = o.take("echo")
	if r.echo = v.flag(); r.echo && r.logprobs != nil {
		v.refuse(unsupportedParameter, "with logprobs would need the prompt's, which models do not give; leave one out")
	}
	for i, echoed := 0, 0; r.echo && i < len(r.prompts); i++ {
		if r.prompts[i].tokens != nil {
			v.refuse(unsupportedParameter, "needs a prompt of text, not of token ids")
		}
		if echoed += len(r.prompts[i].text) * r.choices; echoed > mostEchoed {
			v.refuse(invalidValue, "would repeat more than %d MiB; leave it out, or lower n", mostEchoed>>20)
		}
	}
	o.decline(map[string]unsupported{"suffix": {`""`, "write the model's own fill-in tokens in the prompt"}})
}

// Complete answers POST /v1/completions.
func (s *Service) Complete(ctx context.Context, body []byte) (Reply, error) {
	var r completionRequest
	if err := parseBody(body, r.read); err != nil {
		return Reply{}, err
	}
	return s.withModel(ctx, r.model, func(m *model) (Reply, error) {
		if err := m.checkGenerates(); err != nil {
			return Reply{}, err
		}
		j := &job{options: &r.options, route: &completionRoute, prompts: r.prompts, echo: r.echo}
		return j.run(ctx, m)
	})
}

var completionRoute = route{
	promptField: "prompt", idPrefix: "cmpl-", object: "text_completion", chunkObject: "text_completion",
	addsSpecialTokens: true, appendChoice: appendCompletionChoice,
}

func appendCompletionChoice(dst []byte, o *options, d *delta) []byte {
	dst = append(codec.AppendString(append(dst, `"text":`...), d.text), `,"logprobs":`...)
	if o.logprobs == nil || o.stream && len(d.steps) == 0 {
		return append(dst, "null"...)
	}
	return appendCompletionLogprobs(dst, d.steps, d.offset)
}
