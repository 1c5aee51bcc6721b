package openai

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"strconv"
	"time"

	"neso/internal/api/httpapi/codec"
	"neso/internal/llm"
	"neso/internal/llm/chat"
)

const (
	// largestSampling bounds what is copied to the model again with each prompt.
	largestSampling = 1 << 20
	// mostHeldLogprobs take some hundreds of MiB on their way into one reply.
	mostHeldLogprobs = 1 << 21
)

// A route is how chat and completions differ once there is a prompt.
type route struct {
	promptField                   string
	idPrefix, object, chunkObject string
	addsSpecialTokens             bool
	// announcesChoices says that a stream opens each choice with a delta of its own.
	announcesChoices bool
	// appendChoice appends the fields between a choice's index and its finish reason.
	appendChoice func([]byte, *options, *delta) []byte
}

// A job is a call that generates text.
type job struct {
	*options
	*route
	prompts   []prompt
	echo      bool
	newParser func() *chat.Parser // nil if there are no tools
}

func (j *job) run(ctx context.Context, m *model) (Reply, error) {
	forms, err := j.forms(m)
	if err != nil {
		return Reply{}, err
	}
	g := newGeneration(j, newBatch(ctx, m, forms, j.promptField))
	if j.stream {
		return beginEvents(g)
	}
	defer g.close()

	wholes := make([]delta, len(g.choices))
	g.emit = func(d *delta) { wholes[d.choice].add(d) }
	for !g.done() {
		if err := g.step(); err != nil {
			return Reply{}, err
		}
	}
	body := appendList(j.head(m, j.object), wholes, func(dst []byte, _ int, d delta) []byte { return j.appendWholeChoice(dst, &d) })
	if used := total(g.usages); used.known() {
		body = used.appendTo(body)
	}
	return Reply{Body: append(body, '}')}, nil
}

// head is a reply or a chunk, up to its list of choices.
func (j *job) head(m *model, object string) []byte {
	head := fmt.Appendf(nil, `{"id":"%s%s","object":"%s","created":%d,"model":`, j.idPrefix, rand.Text(), object, time.Now().Unix())
	return fmt.Appendf(codec.AppendString(head, m.name), `,"system_fingerprint":"version-%d","choices":`, m.version)
}

func (j *job) appendWholeChoice(dst []byte, d *delta) []byte {
	dst = append(strconv.AppendInt(append(dst, `{"index":`...), int64(d.choice), 10), ',')
	dst = append(j.appendChoice(dst, j.options, d), `,"finish_reason":`...)
	if d.finish == "" {
		return append(dst, "null}"...)
	}
	return append(codec.AppendString(dst, d.finish), '}')
}

// forms makes each prompt's tensors, or refuses what the model cannot honour.
func (j *job) forms(m *model) ([]*form, error) {
	wanted := []string{llm.FinishReason, llm.NumInputTokens, llm.NumOutputTokens, llm.NumCachedTokens}
	if j.logprobs != nil {
		if m.output(llm.Logprobs) == nil {
			return nil, m.lacks(logprobsKey, "output '"+llm.Logprobs+"'")
		}
		if err := j.checkHeldLogprobs(m.traits.ContextLength); err != nil {
			return nil, err
		}
		wanted = append(wanted, llm.Logprobs)
	}
	if j.choices > 1 && m.shape(m.output(llm.TextOutput).GetDims(), j.choices) == nil {
		return nil, m.lacks("n", "variable dimension in '"+llm.TextOutput+"'")
	}
	shared := m.newForm(j.stream, wanted...)
	if err := j.setSampling(m, shared); err != nil {
		return nil, err
	}
	if j.addSpecialTokens == nil {
		shared.set(m, llm.AddSpecialTokens, j.addsSpecialTokens)
	} else if !shared.set(m, llm.AddSpecialTokens, *j.addSpecialTokens) && *j.addSpecialTokens != j.addsSpecialTokens {
		return nil, m.lacks(llm.AddSpecialTokens, "such input")
	}

	forms := make([]*form, len(j.prompts))
	for i, p := range j.prompts {
		var err error
		if forms[i], err = shared.with(m, p.text); err != nil {
			return nil, err
		}
		if p.tokens != nil && !forms[i].set(m, llm.InputIDs, p.tokens) {
			return nil, refuse(j.promptField, unsupportedParameter, "model %s has no input '%s' for token ids; send the prompt as text", m.quoted(), llm.InputIDs)
		}
	}
	return forms, nil
}

// checkHeldLogprobs refuses a reply that could outgrow memory. One choice is always allowed,
// as its context bounds it.
func (j *job) checkHeldLogprobs(contextLength int) error {
	choices, tokens := len(j.prompts)*j.choices, cmp.Or(j.maxTokens, contextLength)
	if contextLength > 0 {
		tokens = min(tokens, contextLength)
	}
	if j.stream || choices == 1 || choices*tokens*(*j.logprobs+1) <= mostHeldLogprobs {
		return nil
	}
	return refuse(logprobsKey, invalidValue, "%d choices of up to %d tokens could have more than %d logprobs; lower max_tokens, or stream",
		choices, tokens, mostHeldLogprobs)
}

// setSampling gives a setting to the input of its name, as TensorRT-LLM's models have,
// and the rest together as vLLM's take them.
func (j *job) setSampling(m *model, f *form) error {
	rest := map[string]any{}
	for _, s := range j.settings {
		switch {
		case f.set(m, s.key, s.value):
		case m.input(llm.SamplingParameters) != nil:
			rest[s.key] = s.value
		case s.field != "":
			return m.lacks(s.field, "input '"+llm.SamplingParameters+"', nor one named '"+s.key+"' that can hold the value")
		case s.key == maxTokensKey:
			j.maxTokens = 0 // the default does not bind this model
		}
	}
	encoded, err := json.Marshal(rest)
	if err != nil {
		return err
	}
	if len(encoded) > largestSampling {
		return refuse("", invalidValue, "the stops, biases and schema take more than %d MiB together; send less", largestSampling>>20)
	}
	if !f.set(m, llm.SamplingParameters, string(encoded)) && m.input(llm.SamplingParameters) != nil {
		return refuse("model", unsupportedParameter, "model %s cannot take JSON in '%s': make that input one BYTES element", m.quoted(), llm.SamplingParameters)
	}
	return nil
}
