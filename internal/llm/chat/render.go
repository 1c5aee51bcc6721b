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
		return nil, infer.Invalidf("it has no chat template; use /v1/completions, or give it a chat_template.jinja")
	case len(req.Messages) == 0:
		return nil, infer.Invalidf("messages is empty")
	}
	syntax := syntaxOf(source)
	prompt := &Prompt{tools: tools, singleCall: req.SingleCall}
	if forced := req.ToolChoice.Required || req.ToolChoice.Function != ""; forced {
		prompt.calls = &callSyntax{leading: true, shortIDs: syntax.shortIDs}
		prompt.Structure = forceCalls(tools, syntax, req.SingleCall || req.ToolChoice.Function != "")
	} else if len(tools) > 0 {
		prompt.calls, prompt.KeepSpecialTokens = syntax, syntax.specialMarker
	}

	messages := messagesFor(source, req)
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

// messagesFor returns a copy, in the roles that the template knows.
func messagesFor(source string, req *Request) []Message {
	messages := slices.Clone(req.Messages)
	for i, m := range messages {
		if m.Role == "developer" && !strings.Contains(source, "developer") {
			messages[i].Role = "system"
		}
	}
	if req.ContinueFinalMessage {
		messages[len(messages)-1].Content += continuationMark
	}
	return messages
}

func cutAtMark(text string) (string, error) {
	at := strings.LastIndex(text, strings.TrimSpace(continuationMark))
	switch {
	case at < 0:
		return "", infer.Invalidf("continue_final_message is set, but the chat template leaves that message out")
	case strings.HasPrefix(text[at:], continuationMark):
		return text[:at], nil
	}
	return strings.TrimRightFunc(text[:at], unicode.IsSpace), nil
}
