package chat

import (
	"context"
	"errors"
	"slices"
	"strings"
	"unicode"

	"neso/internal/infer"
	"neso/internal/llm"
	"neso/internal/llm/jsontree"
)

func invalid(format string, args ...any) error {
	return infer.Errorf(infer.InvalidArgument, format, args...)
}

// continuationMark is put after the final message, to find its end in the prompt.
// Its space shows whether the template trims.
const continuationMark = "NESO_CONTINUES_HERE "

// Render makes the prompt. Errors have an infer.Code, and do not name the model.
func (r *Renderer) Render(ctx context.Context, traits *llm.Traits, req *Request) (*Prompt, error) {
	if err := checkSize(req); err != nil {
		return nil, err
	}
	tools, err := offeredTools(req)
	if err != nil {
		return nil, err
	}
	source := traits.ChatTemplate
	if len(tools) > 0 && traits.ToolTemplate != "" {
		source = traits.ToolTemplate
	}
	switch {
	case source == "":
		return nil, invalid("it has no chat template; use /v1/completions, or give it a chat_template.jinja")
	case len(req.Messages) == 0:
		return nil, invalid("messages is empty")
	}
	syntax := syntaxOf(source)
	prompt := &Prompt{tools: tools, singleCall: req.SingleCall}
	if forced := req.ToolChoice.Required || req.ToolChoice.Function != ""; forced {
		prompt.calls = &callSyntax{leading: true, shortIDs: syntax.shortIDs}
		prompt.Structure = forceCalls(tools, syntax, req.SingleCall || req.ToolChoice.Function != "")
	} else if len(tools) > 0 {
		prompt.calls, prompt.KeepSpecialTokens = syntax, syntax.specialMarker
	}

	messages := slices.Clone(req.Messages)
	for i, m := range messages {
		if m.Role == "developer" && !strings.Contains(source, "developer") {
			messages[i].Role = "system"
		}
	}
	if req.ContinueFinalMessage {
		messages[len(messages)-1].Content += continuationMark
	}
	render := func(messages []Message, tools []tool) (string, error) {
		variables, err := variablesFor(traits, req, messages, tools)
		if err != nil {
			return "", err
		}
		return r.run(ctx, job{source, jsontree.Format(variables)})
	}
	if syntax != plainSyntax {
		prompt.Text, err = render(syntax.adapt(messages), tools)
	} else {
		messages = spellOutTools(messages, tools, prompt.Structure != nil)
		prompt.Text, err = render(messages, nil)
		if len(tools) > 0 && errors.Is(err, errRefused) { // some templates have no system role
			prompt.Text, err = render(withoutSystemRole(messages), nil)
		}
	}
	if err == nil && req.ContinueFinalMessage {
		prompt.Text, err = cutAtMark(prompt.Text)
	}
	if err != nil {
		return nil, err
	}
	return prompt, nil
}

func cutAtMark(text string) (string, error) {
	at := strings.LastIndex(text, strings.TrimSpace(continuationMark))
	switch {
	case at < 0:
		return "", invalid("continue_final_message is set, but the chat template leaves that message out")
	case strings.HasPrefix(text[at:], continuationMark):
		return text[:at], nil
	}
	return strings.TrimRightFunc(text[:at], unicode.IsSpace), nil
}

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
			return nil, invalid("chat_template_kwargs must be an object")
		}
		for name, value := range extra.All() {
			if name == "messages" || name == "tools" {
				return nil, invalid("chat_template_kwargs cannot set %s; use the request's field", name)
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
			return nil, invalid("the arguments of the call to %s in messages are not a JSON object", infer.Quote(call.Name))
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
