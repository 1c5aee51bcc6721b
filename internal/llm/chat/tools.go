package chat

import (
	"fmt"
	"strings"

	"neso/internal/infer"
	"neso/internal/llm"
	"neso/internal/llm/jsontree"
)

// maxForcedCalls ends the list for a model that would repeat a call for ever.
const maxForcedCalls = 8

type tool struct {
	name                             string
	definition, function, parameters *jsontree.Object
}

// offeredTools returns the tools that the model may call.
func offeredTools(req *Request) ([]tool, error) {
	var tools []tool
	seen := map[string]bool{}
	for i, raw := range req.Tools {
		parsed, err := jsontree.Parse(raw)
		if err != nil {
			return nil, infer.Invalidf("tools[%d]: %w", i, err)
		}
		var t tool
		t.definition, _ = parsed.(*jsontree.Object)
		t.function, _ = t.definition.Get("function").(*jsontree.Object)
		t.parameters, _ = t.function.Get("parameters").(*jsontree.Object)
		t.name, _ = t.function.Get("name").(string)
		switch {
		case t.definition.Get("type") != "function" || t.name == "":
			return nil, infer.Invalidf(`tools[%d] must be {"type": "function", "function": {"name": ...}}`, i)
		case t.parameters == nil && t.function.Get("parameters") != nil:
			return nil, infer.Invalidf("tools[%d].function.parameters must be a JSON Schema object", i)
		case seen[t.name]:
			return nil, infer.Invalidf("tools has two functions named %s", infer.Quote(t.name))
		}
		seen[t.name] = true
		if choice := req.ToolChoice; !choice.None && (choice.Function == "" || choice.Function == t.name) {
			tools = append(tools, t)
		}
	}
	switch choice := req.ToolChoice; {
	case len(tools) > 0:
	case choice.Function != "":
		return nil, infer.Invalidf("tool_choice names %s, which is not in tools", infer.Quote(choice.Function))
	case choice.Required:
		return nil, infer.Invalidf("tool_choice is 'required', but there are no tools")
	}
	return tools, nil
}

// forceCalls allows only a call, or a list of them, as bare JSON. It is a schema and not a
// grammar of the model's own syntax, so that any model with structured outputs can follow it.
func forceCalls(tools []tool, syntax *callSyntax, single bool) *llm.Structure {
	var calls []any
	definitions := jsontree.NewObject()
	for i, t := range tools {
		key := fmt.Sprintf("tool%d", i)
		parameters := rebase(t.parameters, "#/$defs/"+key).(*jsontree.Object)
		parameters.Set("type", "object")
		if t.parameters == nil {
			parameters.Set("additionalProperties", false)
		}
		definitions.Set(key, parameters)
		calls = append(calls, jsontree.NewObject("type", "object",
			"properties", jsontree.NewObject(
				"name", jsontree.NewObject("const", t.name),
				syntax.argumentsKey, jsontree.NewObject("$ref", "#/$defs/"+key)),
			"required", []any{"name", syntax.argumentsKey}, "additionalProperties", false))
	}
	schema := jsontree.NewObject("anyOf", calls)
	if !single && !syntax.oneCallATurn {
		schema = jsontree.NewObject("type", "array", "items", schema, "minItems", 1, "maxItems", maxForcedCalls)
	}
	schema.Set("$defs", definitions)
	return &llm.Structure{JSON: []byte(jsontree.Format(schema))}
}

// rebase copies a schema for a place within another, so that its references still hold.
func rebase(schema any, base string) any {
	switch schema := schema.(type) {
	case []any:
		items := make([]any, len(schema))
		for i, item := range schema {
			items[i] = rebase(item, base)
		}
		return items
	case *jsontree.Object:
		moved := jsontree.NewObject()
		for key, value := range schema.All() {
			switch text, isText := value.(string); {
			case key == "$ref" && strings.HasPrefix(text, "#"):
				moved.Set(key, base+text[1:])
			case key != "$id" || !isText:
				moved.Set(key, rebase(value, base))
			}
		}
		return moved
	}
	return schema
}
