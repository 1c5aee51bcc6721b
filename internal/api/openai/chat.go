package openai

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"

	"neso/internal/api/httpapi/codec"
	"neso/internal/llm"
	"neso/internal/llm/chat"
)

type chatRequest struct {
	options
	conversation chat.Request
}

var unsupportedInChat = map[string]unsupported{
	"functions": {"[]", "use tools"}, "function_call": {`"none"`, "use tool_choice"},
	"modalities": {`["text"]`, "models here write only text"}, "audio": {}, "web_search_options": {}, "verbosity": {}, "moderation": {},
	"reasoning_effort": {advice: "if the model's template has such a variable, set it in chat_template_kwargs"},
	"chat_template":    {advice: "put the template in the model's folder"},
	"echo":             {idle: "false"}, "documents": {idle: "[]"},
}

func (r *chatRequest) read(o *object) {
	r.options.read(o)
	if v := o.take("max_completion_tokens"); v.present() {
		r.maxTokens = int(v.whole(1, math.MaxInt32))
		r.set(setting{maxTokensKey, int64(r.maxTokens), v.path})
	}
	top := o.take("top_logprobs")
	if likeliest := top.whole(0, llm.MostLogprobs); o.take(logprobsKey).flag() {
		r.askForLogprobs(int(likeliest))
	} else if likeliest > 0 {
		top.refuse(invalidValue, "needs logprobs to be true")
	}

	c := &r.conversation
	c.Messages = readMessages(o.take("messages").required())
	readTools(o, c)
	c.Variables = slices.Clone(o.take("chat_template_kwargs").object().raw)
	c.ContinueFinalMessage = o.take("continue_final_message").flag()
	if v := o.take("add_generation_prompt"); v.present() {
		if c.NoGenerationPrompt = !v.flag(); c.ContinueFinalMessage && !c.NoGenerationPrompt {
			v.refuse(invalidValue, "and continue_final_message cannot both be true")
		}
	}
	if s, ok := r.find(structureKey); ok && len(c.Tools) > 0 && c.ToolChoice == (chat.ToolChoice{}) {
		o.field(s.field).refuse(unsupportedParameter, `would keep the model from calling its tools; set tool_choice to "none" or "required", or leave one out`)
	}
	o.decline(unsupportedInChat)
}

// Chat answers POST /v1/chat/completions.
func (s *Service) Chat(ctx context.Context, body []byte) (Reply, error) {
	var r chatRequest
	if err := parseBody(body, r.read); err != nil {
		return Reply{}, err
	}
	s.Templates.Warm() // while the model wakes
	return s.withModel(ctx, r.model, func(m *model) (Reply, error) {
		if err := m.checkGenerates(); err != nil {
			return Reply{}, err
		}
		if m.traits.ChatTemplate == "" {
			return Reply{}, refuse("model", unsupportedParameter,
				"model %s has no chat template; use /v1/completions, or a model that has one", m.quoted())
		}
		rendered, err := s.Templates.Render(ctx, m.traits, &r.conversation)
		if err != nil {
			return Reply{}, explain(fmt.Errorf("model %s: %w", m.quoted(), err), chatRoute.promptField)
		}
		// A null lifts vLLM's default of 16, but a Python model's own code expects a number or nothing.
		if r.maxTokens == 0 && m.config.GetBackend() != "python" {
			r.set(setting{key: maxTokensKey})
		}
		if rendered.Structure != nil {
			r.set(setting{structureKey, rendered.Structure, "tool_choice"})
		}
		if rendered.KeepSpecialTokens {
			r.set(setting{key: skipSpecialKey, value: false})
		}
		j := &job{options: &r.options, route: &chatRoute, prompts: []prompt{{text: rendered.Text}}}
		if len(r.conversation.Tools) > 0 {
			j.newParser = rendered.NewParser
		}
		return j.run(ctx, m)
	})
}

var chatRoute = route{
	promptField: "messages", idPrefix: "chatcmpl-", object: "chat.completion", chunkObject: "chat.completion.chunk",
	announcesChoices: true, appendChoice: appendChatChoice,
}

func appendChatChoice(dst []byte, o *options, d *delta) []byte {
	if o.stream {
		dst = appendDelta(append(dst, `"delta":`...), d)
	} else {
		dst = appendMessage(append(dst, `"message":`...), d)
	}
	dst = append(dst, `,"logprobs":`...)
	if o.logprobs == nil || o.stream && len(d.steps) == 0 {
		return append(dst, "null"...)
	}
	return appendChatLogprobs(dst, d.steps, *o.logprobs)
}

func appendMessage(dst []byte, d *delta) []byte {
	dst = append(dst, `{"role":"assistant","refusal":null,"content":`...)
	if len(d.text) == 0 && len(d.calls) > 0 {
		dst = append(dst, "null"...)
	} else {
		dst = codec.AppendString(dst, d.text)
	}
	return append(appendToolCalls(dst, d, false), '}')
}

func appendDelta(dst []byte, d *delta) []byte {
	switch {
	case d.opens:
		return append(dst, `{"role":"assistant","content":""}`...)
	case d.finish != "":
		return append(dst, "{}"...)
	case len(d.text) == 0 && len(d.calls) > 0:
		dst = append(dst, `{"content":null`...)
	default:
		dst = codec.AppendString(append(dst, `{"content":`...), d.text)
	}
	return append(appendToolCalls(dst, d, true), '}')
}

func appendToolCalls(dst []byte, d *delta, indexed bool) []byte {
	if len(d.calls) == 0 {
		return dst
	}
	return appendList(append(dst, `,"tool_calls":`...), d.calls, func(dst []byte, i int, call chat.ToolCall) []byte {
		dst = codec.AppendString(append(dst, `{"id":`...), call.ID)
		if indexed {
			dst = strconv.AppendInt(append(dst, `,"index":`...), int64(d.callsBefore+i), 10)
		}
		dst = codec.AppendString(append(dst, `,"type":"function","function":{"name":`...), call.Name)
		return append(codec.AppendString(append(dst, `,"arguments":`...), call.Arguments), "}}"...)
	})
}
