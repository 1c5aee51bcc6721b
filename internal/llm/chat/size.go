package chat

import "neso/internal/infer"

const (
	// maxValues is far past any context, and keeps a request's trees to tens of MiB.
	maxValues = 1 << 18
	// valuesPerCall are those around a past call's arguments.
	valuesPerCall = 6
)

// checkSize refuses a request that would be costly to read, before any of its JSON is.
func checkSize(req *Request) error {
	size, values := len(req.Variables), mostValues(req.Variables)
	for _, definition := range req.Tools {
		size, values = size+len(definition), values+mostValues(definition)
	}
	for _, m := range req.Messages {
		size += len(m.Content) + len(m.Name) + len(m.Reasoning) + len(m.ToolCallID)
		for _, call := range m.ToolCalls {
			size += len(call.ID) + len(call.Name) + len(call.Arguments)
			values += valuesPerCall + mostValues(call.Arguments)
		}
	}
	switch {
	case size > maxPrompt:
		return infer.Invalidf("the messages and tools take more than %d MiB, which is past any context length; send less", maxPrompt>>20)
	case values > maxValues:
		return infer.Invalidf("the tools, past calls and chat_template_kwargs have more than %d commas and brackets; send less", maxValues)
	}
	return nil
}

// mostValues bounds the values within a JSON text, each of which follows a comma or a bracket.
func mostValues[T ~string | ~[]byte](text T) (count int) {
	for i := range len(text) {
		if text[i] == ',' || text[i] == '[' || text[i] == '{' {
			count++
		}
	}
	return count
}
