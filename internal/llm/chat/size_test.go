package chat

import (
	"encoding/json"
	"runtime"
	"slices"
	"strings"
	"testing"

	"neso/internal/infer"
	"neso/internal/llm"
)

func TestHugeRequestsAreRefusedUnread(t *testing.T) {
	half := `{"x":[` + strings.Repeat("0,", maxValues/2) + "0]}"
	r := newRenderer(t)
	for name, req := range map[string]*Request{
		"text":      {Messages: slices.Repeat([]Message{{Content: strings.Repeat("x", maxPrompt/16)}}, 17)},
		"calls":     {Messages: []Message{{ToolCalls: make([]ToolCall, maxValues/2)}}},
		"arguments": {Messages: []Message{{ToolCalls: []ToolCall{{Arguments: half}, {Arguments: half}}}}},
		"together":  {Messages: []Message{{}}, Tools: []json.RawMessage{[]byte(half)}, Variables: []byte(half)},
	} {
		_, err := r.Render(t.Context(), &llm.Traits{ChatTemplate: "x"}, req)
		if infer.CodeOf(err) != infer.InvalidArgument || !strings.HasSuffix(err.Error(), "send less") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestATurnIsNotCopiedForEachPart(t *testing.T) {
	const parts, size = 1000, 1000
	text := strings.Repeat("x", size)
	messages := []Message{{Role: "assistant", ToolCalls: slices.Repeat([]ToolCall{{Name: text}}, parts)}}
	messages = append(messages, slices.Repeat([]Message{{Role: "tool", Content: text}}, parts)...)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	turns := spellOutTools(messages, nil, false)
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; len(turns) != 2 || allocated > 50*parts*size {
		t.Errorf("%d turns took %d bytes", len(turns), allocated)
	}
}
