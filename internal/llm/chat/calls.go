package chat

import (
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"

	"neso/internal/llm/jsontree"
)

type progress int

const (
	incomplete progress = iota
	malformed
	complete
)

// readCalls reads what follows a marker, or bare JSON. At the end of the output a
// closing tag may be missing, and what is still incomplete is malformed.
func (p *Prompt) readCalls(text string, bare, final bool) (calls []ToolCall, rest string, state progress) {
	switch text = strings.TrimLeft(text, spaces); {
	case text == "":
	case text[0] == '{' || text[0] == '[':
		calls, rest, state = readJSONCalls(text)
	case p.calls == mistralSyntax:
		calls, rest, state = readNamedCall(text)
	default:
		calls, rest, state = p.readTaggedCall(text)
	}
	if state == complete && slices.ContainsFunc(calls, func(call ToolCall) bool { return p.tool(call.Name) == nil }) {
		state = malformed
	}
	if state == complete && !bare && p.calls.closer != "" {
		if rest, state = expect(rest, p.calls.closer); state == incomplete && final {
			state = complete
		}
	}
	if state == incomplete && final {
		state = malformed
	}
	return calls, rest, state
}

func (p *Prompt) tool(name string) *tool {
	if i := slices.IndexFunc(p.tools, func(t tool) bool { return t.name == name }); i >= 0 {
		return &p.tools[i]
	}
	return nil
}

// expect skips whitespace and then word.
func expect(text, word string) (rest string, state progress) {
	text = strings.TrimLeft(text, spaces)
	if rest, ok := strings.CutPrefix(text, word); ok {
		return rest, complete
	} else if strings.HasPrefix(word, text) {
		return "", incomplete
	}
	return "", malformed
}

// readJSON reads an object or a list.
func readJSON(text string) (value json.RawMessage, rest string, state progress) {
	if text = strings.TrimLeft(text, spaces); text != "" && text[0] != '{' && text[0] != '[' {
		return nil, "", malformed
	}
	decoder := json.NewDecoder(strings.NewReader(text))
	switch err := decoder.Decode(&value); {
	case err == nil:
		return value, text[decoder.InputOffset():], complete
	case errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF):
		return nil, "", incomplete
	}
	return nil, "", malformed
}

// readJSONCalls reads {"name": ..., "arguments": {...}}, or a list of those.
func readJSONCalls(text string) (calls []ToolCall, rest string, state progress) {
	value, rest, state := readJSON(text)
	if state != complete {
		return nil, "", state
	}
	if value[0] == '{' {
		value = slices.Concat([]byte("["), value, []byte("]"))
	}
	var written []struct {
		Name                  string
		Arguments, Parameters json.RawMessage
	}
	if json.Unmarshal(value, &written) != nil || len(written) == 0 {
		return nil, "", malformed
	}
	for _, call := range written {
		if call.Arguments == nil {
			call.Arguments = call.Parameters
		}
		arguments := string(call.Arguments)
		_ = json.Unmarshal(call.Arguments, &arguments) // some models quote them, as OpenAI does
		if _, ok := parseArguments(arguments); !ok {
			return nil, "", malformed
		}
		if strings.TrimSpace(arguments) == "" {
			arguments = "{}"
		}
		calls = append(calls, ToolCall{Name: call.Name, Arguments: arguments})
	}
	return calls, rest, complete
}

// readNamedCall reads name[ARGS]{...}, perhaps with [CALL_ID]id after the name, as later Mistral models write.
func readNamedCall(text string) (calls []ToolCall, rest string, state progress) {
	head, text, found := strings.Cut(text, "[ARGS]")
	if strings.ContainsAny(head, spaces) {
		return nil, "", malformed
	} else if !found {
		return nil, "", incomplete
	}
	name, _, _ := strings.Cut(head, "[CALL_ID]")
	arguments, rest, state := readJSON(text)
	if state == complete && arguments[0] != '{' {
		state = malformed
	}
	return []ToolCall{{Name: name, Arguments: string(arguments)}}, rest, state
}

// readTaggedCall reads <function=name><parameter=key>value</parameter></function>, as
// later Qwen models write. Only the tool's schema tells a string from other values.
func (p *Prompt) readTaggedCall(text string) (calls []ToolCall, rest string, state progress) {
	if text, state = expect(text, "<function="); state != complete {
		return nil, "", state
	}
	name, text, found := strings.Cut(text, ">")
	t := p.tool(name)
	if !found {
		return nil, "", incomplete
	} else if t == nil {
		return nil, "", malformed
	}
	properties, _ := t.parameters.Get("properties").(*jsontree.Object)
	arguments := jsontree.NewObject()
	for {
		if rest, state = expect(text, "</function>"); state != malformed {
			return []ToolCall{{Name: name, Arguments: jsontree.Format(arguments)}}, rest, state
		}
		if text, state = expect(text, "<parameter="); state != complete {
			return nil, "", state
		}
		var parameter string
		if parameter, text, found = strings.Cut(text, "</parameter>"); !found {
			return nil, "", incomplete
		}
		key, value, _ := strings.Cut(parameter, ">")
		schema, _ := properties.Get(key).(*jsontree.Object)
		arguments.Set(key, typedValue(strings.TrimSuffix(strings.TrimPrefix(value, "\n"), "\n"), schema))
	}
}

func typedValue(text string, schema *jsontree.Object) any {
	if schema.Get("type") == "string" {
		return text
	}
	if value, ok := map[string]any{"True": true, "False": false, "None": nil}[text]; ok {
		return value
	}
	value, err := jsontree.Parse([]byte(text))
	if err != nil || value != nil && allowsString(schema) {
		return text
	}
	return value
}

// allowsString knows the two ways to write an optional string.
func allowsString(schema *jsontree.Object) bool {
	types, _ := schema.Get("type").([]any)
	branches, _ := schema.Get("anyOf").([]any)
	return slices.Contains(types, any("string")) || slices.ContainsFunc(branches, func(branch any) bool {
		object, _ := branch.(*jsontree.Object)
		return object.Get("type") == "string"
	})
}
