package chat

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"
)

// A callSyntax is how a family of models writes tool calls.
type callSyntax struct {
	// marker opens a call anywhere in the text, and closer, if any, ends it.
	marker, closer string
	// specialMarker says that marker may be a special token.
	specialMarker bool
	// leading allows bare JSON calls before any content.
	leading      bool
	argumentsKey string
	// These are what the family's templates insist on.
	shortIDs, oneCallATurn bool
}

const shortIDLength = 9

var (
	hermesSyntax  = &callSyntax{marker: "<tool_call>", closer: "</tool_call>", specialMarker: true, argumentsKey: "arguments"}
	mistralSyntax = &callSyntax{marker: "[TOOL_CALLS]", specialMarker: true, argumentsKey: "arguments", shortIDs: true}
	llamaSyntax   = &callSyntax{marker: "<|python_tag|>", leading: true, argumentsKey: "parameters", oneCallATurn: true}
	// plainSyntax is what spellOutTools asks for. Models that were not trained on it often drop the tags.
	plainSyntax = &callSyntax{marker: "<tool_call>", closer: "</tool_call>", leading: true, argumentsKey: "arguments"}
)

func syntaxOf(template string) *callSyntax {
	has := func(text string) bool { return strings.Contains(template, text) }
	switch {
	case !has("tools") || !has("tool_calls"):
		return plainSyntax
	case has(mistralSyntax.marker):
		return mistralSyntax
	case has(hermesSyntax.marker) && !has("<arg_key>") && !has("<tool_calls>") && (has(`"name"`) || has(`\"name\"`) || has("<function=")):
		return hermesSyntax
	case has("<|start_header_id|>ipython") && has(`"parameters": `):
		return llamaSyntax
	}
	return plainSyntax
}

func (s *callSyntax) newID() string {
	if s.shortIDs {
		return rand.Text()[:shortIDLength]
	}
	return "call_" + rand.Text()
}

// adapt brings a history, which another model may have written, within the template's rules.
func (s *callSyntax) adapt(messages []Message) (out []Message) {
	for _, m := range messages {
		if s.shortIDs {
			m.ToolCallID, m.ToolCalls = shortID(m.ToolCallID), slices.Clone(m.ToolCalls)
			for i := range m.ToolCalls {
				m.ToolCalls[i].ID = shortID(m.ToolCalls[i].ID)
			}
		}
		for s.oneCallATurn && len(m.ToolCalls) > 1 {
			out, m.ToolCalls = append(out, Message{Role: m.Role, ToolCalls: m.ToolCalls[:1]}), m.ToolCalls[1:]
		}
		out = append(out, m)
	}
	return out
}

func shortID(id string) string {
	if id == "" || len(id) == shortIDLength {
		return id
	}
	sum := sha256.Sum256([]byte(id))
	return hex.EncodeToString(sum[:])[:shortIDLength]
}
