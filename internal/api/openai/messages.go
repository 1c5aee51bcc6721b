package openai

import (
	"slices"
	"strings"

	"neso/internal/api"
	"neso/internal/llm/chat"
)

const (
	mostMessages = 1 << 14
	mostTools    = 1024
)

func readMessages(v value) []chat.Message {
	var messages []chat.Message
	for _, item := range v.list(mostMessages) {
		messages = append(messages, readMessage(item.object()))
	}
	if len(messages) == 0 {
		v.refuse(invalidValue, "is empty; send at least one message")
	}
	return messages
}

func readMessage(o *object) (m chat.Message) {
	defer o.close()
	m.Role = o.take("role").required().oneOf("system", "developer", "user", "assistant", "tool")
	m.Name = o.take("name").text()
	o.skip("cache_control")
	content := o.take("content")
	if m.Role != "assistant" {
		m.Content = readContent(content.required())
		if m.Role == "tool" {
			m.ToolCallID = o.take("tool_call_id").required().text()
		}
		return m
	}

	// Clients send back the message that they were given, with what their library added.
	m.Content = readContent(content) + o.take("refusal").text()
	m.Reasoning = o.take("reasoning_content").text()
	if v := o.take("reasoning"); m.Reasoning == "" {
		m.Reasoning = v.text()
	}
	for _, item := range o.take("tool_calls").list(mostTools) {
		m.ToolCalls = append(m.ToolCalls, readToolCall(item.object()))
	}
	o.skip("annotations", "parsed", "provider_specific_fields")
	o.decline(map[string]unsupported{"audio": {}, "function_call": {advice: "use tool_calls"}})
	return m
}

// readContent puts a line break between parts, as vLLM does.
func readContent(v value) string {
	if !v.opens('[') {
		return v.text()
	}
	var texts []string
	for _, item := range v.list(api.MaxListed) {
		part := item.object()
		kind := part.take("type").required()
		if name := kind.text(); name == "text" || name == "refusal" {
			texts = append(texts, part.take(name).required().text())
		} else {
			kind.expected(unsupportedParameter, `"text", as models here take nothing else`)
		}
		part.skip("cache_control", "prompt_cache_breakpoint")
		part.close()
	}
	return strings.Join(texts, "\n")
}

func readToolCall(o *object) chat.ToolCall {
	defer o.close()
	o.take("type").oneOf("function")
	o.skip("index")
	function := o.take("function").required().object()
	defer function.close()
	function.skip("parsed_arguments")
	return chat.ToolCall{
		ID:        o.take("id").required().text(),
		Name:      function.take("name").required().text(),
		Arguments: function.take("arguments").required().text(),
	}
}

// readTools checks only the outline of each: a template may print any of its keys.
func readTools(o *object, r *chat.Request) {
	var names []string
	for _, item := range o.take("tools").list(mostTools) {
		tool := item.object()
		tool.take("type").required().oneOf("function")
		names = append(names, tool.take("function").required().object().take("name").required().text())
		r.Tools = append(r.Tools, slices.Clone(item.raw))
	}
	if v := o.take("parallel_tool_calls"); v.present() {
		r.SingleCall = !v.flag()
	}

	v := o.take("tool_choice")
	if v.opens('{') {
		choice := v.object()
		choice.take("type").required().oneOf("function")
		function := choice.take("function").required().object()
		name := function.take("name").required()
		if r.ToolChoice.Function = name.text(); name.present() && !slices.Contains(names, r.ToolChoice.Function) {
			name.expected(invalidValue, "the name of one of the tools")
		}
		function.close()
		choice.close()
		return
	}
	switch v.oneOf("auto", "none", "required") {
	case "none":
		r.ToolChoice.None = true
	case "required":
		if r.ToolChoice.Required = true; len(names) == 0 {
			v.refuse(invalidValue, "requires a call, but there are no tools; send some")
		}
	}
}
