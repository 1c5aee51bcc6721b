package chat

import (
	"strings"

	"neso/internal/infer"
	"neso/internal/llm"
	"neso/internal/llm/jsontree"
)

func variablesFor(traits *llm.Traits, req *Request, messages []Message, tools []tool) (*jsontree.Object, error) {
	variables := jsontree.NewObject(
		"tools", nil, "documents", nil, "add_generation_prompt", !req.NoGenerationPrompt && !req.ContinueFinalMessage)
	for name, token := range map[string]string{"bos_token": traits.BOS, "eos_token": traits.EOS} {
		if token != "" {
			variables.Set(name, token)
		}
	}
	if len(req.Variables) > 0 {
		parsed, err := jsontree.Parse(req.Variables)
		extra, ok := parsed.(*jsontree.Object)
		if err != nil || !ok && parsed != nil {
			return nil, infer.Invalidf("chat_template_kwargs must be an object")
		}
		for name, value := range extra.All() {
			if name == "messages" || name == "tools" {
				return nil, infer.Invalidf("chat_template_kwargs cannot set %s; use the request's field", name)
			}
			variables.Set(name, value)
		}
	}
	if len(tools) > 0 {
		definitions := make([]any, len(tools))
		for i, t := range tools {
			definitions[i] = t.definition
		}
		variables.Set("tools", definitions)
	}
	turns := make([]any, len(messages))
	for i, m := range messages {
		var err error
		if turns[i], err = m.object(); err != nil {
			return nil, err
		}
	}
	variables.Set("messages", turns)
	return variables, nil
}

func (m Message) object() (*jsontree.Object, error) {
	object := jsontree.NewObject("role", m.Role, "content", m.Content)
	for _, field := range [][2]string{
		{"name", m.Name}, {"tool_call_id", m.ToolCallID}, {"thinking", m.Reasoning}, {"reasoning_content", m.Reasoning},
	} {
		if field[1] != "" {
			object.Set(field[0], field[1])
		}
	}
	var calls []any
	for _, call := range m.ToolCalls {
		// Templates expect an object where OpenAI has its text.
		arguments, ok := parseArguments(call.Arguments)
		if !ok {
			return nil, infer.Invalidf("the arguments of the call to %s in messages are not a JSON object", infer.Quote(call.Name))
		}
		calls = append(calls, jsontree.NewObject("id", call.ID, "type", "function",
			"function", jsontree.NewObject("name", call.Name, "arguments", arguments)))
	}
	if calls != nil {
		object.Set("tool_calls", calls)
	}
	return object, nil
}

// parseArguments takes no text for no arguments.
func parseArguments(text string) (*jsontree.Object, bool) {
	if strings.TrimSpace(text) == "" {
		return jsontree.NewObject(), true
	}
	parsed, _ := jsontree.Parse([]byte(text))
	object, ok := parsed.(*jsontree.Object)
	return object, ok
}
