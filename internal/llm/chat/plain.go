package chat

import (
	"strings"

	"neso/internal/llm/jsontree"
)

// spellOutTools is for a template whose tools we cannot use. It describes them in the
// system message, and turns past calls and their results into text.
func spellOutTools(messages []Message, tools []tool, mustCall bool) []Message {
	var out []Message
	if len(tools) > 0 {
		system := Message{Role: "system"}
		if messages[0].Role == "system" {
			system, messages = messages[0], messages[1:]
		}
		system.Content = joinParagraphs(system.Content, describeTools(tools, mustCall))
		out = append(out, system)
	}
	var turn []string
	for i, m := range messages {
		switch {
		case m.Role == "tool":
			turn = append(turn, "<tool_response>\n"+m.Content+"\n</tool_response>")
			// Many templates insist that the user and the assistant take turns.
			if next := messages[i+1:]; len(next) > 0 && (next[0].Role == "tool" || next[0].Role == "user") {
				continue
			}
			m = Message{Role: "user"}
		case m.Content != "":
			turn = append(turn, m.Content)
		}
		for _, call := range m.ToolCalls {
			turn = append(turn, spellOutCall(call))
		}
		m.Content, m.ToolCalls = strings.Join(turn, "\n"), nil
		out, turn = append(out, m), nil
	}
	return out
}

func spellOutCall(call ToolCall) string {
	var arguments any = call.Arguments
	if object, ok := parseArguments(call.Arguments); ok {
		arguments = object
	}
	return "<tool_call>\n" + jsontree.Format(jsontree.NewObject("name", call.Name, "arguments", arguments)) + "\n</tool_call>"
}

func describeTools(tools []tool, mustCall bool) string {
	var text strings.Builder
	text.WriteString("You can call these functions:\n")
	for _, t := range tools {
		text.WriteString(jsontree.Format(t.function) + "\n")
	}
	text.WriteString("\nTo call one, write:\n<tool_call>\n" +
		`{"name": "function name", "arguments": {"parameter": "value"}}` +
		"\n</tool_call>\nIts result will come in a <tool_response>. ")
	if mustCall {
		text.WriteString("Answer with a call.")
	} else {
		text.WriteString("If you need no function, answer in plain text.")
	}
	return text.String()
}

// withoutSystemRole moves the first message, which is the system's, into the user's first turn.
func withoutSystemRole(messages []Message) []Message {
	first, rest := Message{Role: "user", Content: messages[0].Content}, messages[1:]
	if len(rest) > 0 && rest[0].Role == "user" {
		first.Content, rest = joinParagraphs(first.Content, rest[0].Content), rest[1:]
	}
	return append([]Message{first}, rest...)
}

func joinParagraphs(first, second string) string {
	if first == "" {
		return second
	}
	return first + "\n\n" + second
}
