// Package chat turns a conversation into a model's prompt, as transformers'
// apply_chat_template does, and finds the tool calls in what the model writes.
package chat

import (
	"encoding/json"

	"neso/internal/llm"
)

// A Request is a conversation to be continued.
type Request struct {
	Messages []Message
	// Tools are OpenAI's, each as the client wrote it: a template prints their keys in order.
	Tools      []json.RawMessage
	ToolChoice ToolChoice
	// SingleCall is parallel_tool_calls: false.
	SingleCall bool

	// NoGenerationPrompt leaves out the opening of the assistant's turn.
	NoGenerationPrompt bool
	// ContinueFinalMessage leaves the last message open. It implies NoGenerationPrompt.
	ContinueFinalMessage bool
	// Variables is chat_template_kwargs: a JSON object, null or empty.
	Variables json.RawMessage
}

// A Message is one turn.
type Message struct {
	// Role "developer" becomes "system" for a template that does not know it.
	Role, Content string
	// The rest reach the template only if they are set. Reasoning is reasoning_content.
	Name, Reasoning, ToolCallID string
	ToolCalls                   []ToolCall
}

// A ToolCall is a function's name and its arguments, which are a JSON object.
type ToolCall struct{ ID, Name, Arguments string }

// A ToolChoice is auto unless one of its fields is set.
type ToolChoice struct {
	None, Required bool
	// Function names the tool that must be called.
	Function string
}

// A Prompt is a rendered Request, and what is needed to read the answer.
type Prompt struct {
	// Text has its special tokens: the tokenizer must add none.
	Text string
	// Structure, if set, must constrain the output. It forces a call.
	Structure *llm.Structure
	// KeepSpecialTokens says that a special token may mark a call, so
	// skip_special_tokens must be false.
	KeepSpecialTokens bool

	// calls is nil if the answer can have none.
	calls      *callSyntax
	tools      []tool
	singleCall bool
}
