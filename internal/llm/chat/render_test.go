package chat

import (
	"encoding/json"
	"strings"
	"testing"

	"neso/internal/backend/llamacpp/generator/gbnf"
	"neso/internal/infer"
	"neso/internal/llm"
	"neso/internal/llm/grammar"
)

const (
	plainTemplate = `{{ bos_token }}{% for m in messages %}[{{ m.role }}]{{ m.content }}{{ eos_token }}{% endfor %}{{ '[assistant]' if add_generation_prompt }}`
	// These have what marks each family's templates.
	hermesTemplate = `{{ tools | map(attribute='function.name') | join }}{% for m in messages %}{% for c in m.tool_calls %}` +
		`<tool_call>{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}</tool_call>{% endfor %}{% endfor %}`
	mistralTemplate = `{# tools #}{% for m in messages %}{% for c in m.tool_calls %}[TOOL_CALLS]{{ c.id }} {% endfor %}{{ m.tool_call_id }}{% endfor %}`
	llamaTemplate   = `{# tools <|start_header_id|>ipython "parameters": #}{% for m in messages %}{{ m.tool_calls | length }}{% endfor %}`
)

var (
	testTools = []json.RawMessage{
		[]byte(`{"type": "function", "function": {"name": "add", "parameters": {"$id": "urn:add", "properties": {"b": {"$ref": "#/$defs/n"},
			"note": {"anyOf": [{"type": "string"}, {"type": "null"}]}, "s": {"type": "string"}}, "required": ["b"], "$defs": {"n": {"type": "integer"}}}}}`),
		[]byte(`{"function": {"name": "now"}, "type": "function"}`),
	}
	question = []Message{{Role: "user", Content: "Hi"}}
	history  = []Message{
		question[0],
		{Role: "assistant", ToolCalls: []ToolCall{{"call_1", "add", `{"b":1,"a":"<"}`}, {"abcdefghi", "now", ""}}},
		{Role: "tool", ToolCallID: "call_1", Content: "1"},
		{Role: "tool", ToolCallID: "abcdefghi", Content: "noon"},
	}
)

func TestPrompts(t *testing.T) {
	r := newRenderer(t)
	open := []Message{{Role: "assistant", Content: "It is "}}
	described := describeTools([]tool{mustOffer(t)[1]}, false)
	for name, c := range map[string]struct {
		template string
		request  Request
		want     string
	}{
		"plain":              {plainTemplate, Request{Messages: question}, "<s>[user]Hi</s>[assistant]"},
		"no opening":         {plainTemplate, Request{Messages: question, NoGenerationPrompt: true}, "<s>[user]Hi</s>"},
		"continued":          {plainTemplate, Request{Messages: open, ContinueFinalMessage: true}, "<s>[assistant]It is "},
		"continued, trimmed": {`{{ messages[0].content | trim }}.`, Request{Messages: open, ContinueFinalMessage: true}, "It is"},
		"developer":          {`{{ messages[0].role }}`, Request{Messages: []Message{{Role: "developer"}}}, "system"},
		"variables":          {`{{ think }} {{ tools }} {{ bos_token }}`, Request{Messages: question, Variables: []byte(`{"think": false, "bos_token": "^"}`)}, "False None ^"},
		"fields":             {`{{ messages }}`, Request{Messages: []Message{{Role: "a", Name: "n", Reasoning: "r"}}}, `[{'role': 'a', 'content': '', 'name': 'n', 'thinking': 'r', 'reasoning_content': 'r'}]`},
		"hermes": {
			hermesTemplate,
			Request{Messages: history, Tools: testTools},
			`addnow<tool_call>{"name": "add", "arguments": {"b": 1, "a": "<"}}</tool_call><tool_call>{"name": "now", "arguments": {}}</tool_call>`,
		},
		"no tool is chosen":  {hermesTemplate, Request{Messages: question, Tools: testTools, ToolChoice: ToolChoice{None: true}}, ""},
		"one tool is chosen": {hermesTemplate, Request{Messages: question, Tools: testTools, ToolChoice: ToolChoice{Function: "now"}}, "now"},
		"mistral's ids":      {mistralTemplate, Request{Messages: history[:3]}, "[TOOL_CALLS]" + shortID("call_1") + " [TOOL_CALLS]abcdefghi " + shortID("call_1")},
		"llama's one call":   {llamaTemplate, Request{Messages: history}, "01100"},
		"spelled out": {
			plainTemplate,
			Request{Messages: append([]Message{{Role: "system", Content: "Be brief."}}, history...), Tools: testTools[1:]},
			"<s>[system]Be brief.\n\n" + described + "</s>[user]Hi</s>[assistant]<tool_call>\n" + `{"name": "add", "arguments": {"b": 1, "a": "<"}}` +
				"\n</tool_call>\n<tool_call>\n" + `{"name": "now", "arguments": {}}` + "\n</tool_call></s>" +
				"[user]<tool_response>\n1\n</tool_response>\n<tool_response>\nnoon\n</tool_response></s>[assistant]",
		},
		"no system role": {
			`{{ raise_exception('no') if messages[0].role == 'system' }}` + plainTemplate,
			Request{Messages: question, Tools: testTools[1:]},
			"<s>[user]" + described + "\n\nHi</s>[assistant]",
		},
	} {
		prompt, err := r.Render(t.Context(), &llm.Traits{ChatTemplate: c.template, BOS: "<s>", EOS: "</s>"}, &c.request)
		if err != nil || prompt.Text != c.want {
			t.Errorf("%s: got %+v, %v\nwant %s", name, prompt, err, c.want)
		}
	}
	traits := &llm.Traits{ChatTemplate: plainTemplate, ToolTemplate: hermesTemplate}
	if prompt, err := r.Render(t.Context(), traits, &Request{Messages: question, Tools: testTools}); err != nil || prompt.Text != "addnow" || !prompt.KeepSpecialTokens {
		t.Errorf("with a template for tools: got %+v, %v", prompt, err)
	}
}

func mustOffer(t testing.TB) []tool {
	tools, err := offeredTools(&Request{Tools: testTools})
	if err != nil {
		t.Fatal(err)
	}
	return tools
}

func TestBadRequests(t *testing.T) {
	r := newRenderer(t)
	traits := &llm.Traits{ChatTemplate: `{# tools tool_calls [TOOL_CALLS] #}{{ raise_exception('one\nonly') if messages[1] }}`}
	for want, request := range map[string]Request{
		`refuses these messages: 'one\nonly'`: {Messages: history},
		"messages is empty":                   {},
		"leaves that message out":             {Messages: question, ContinueFinalMessage: true},
		"kwargs must be an object":            {Messages: question, Variables: []byte(`[]`)},
		"kwargs cannot set messages":          {Messages: question, Variables: []byte(`{"messages": []}`)},
		"call to 'f' in messages":             {Messages: []Message{{ToolCalls: []ToolCall{{Name: "f", Arguments: "{"}}}}},
		"tools[0] must be":                    {Tools: []json.RawMessage{[]byte(`3`)}},
		"parameters must be":                  {Tools: []json.RawMessage{[]byte(`{"type": "function", "function": {"name": "f", "parameters": 1}}`)}},
		"two functions named 'now'":           {Tools: []json.RawMessage{testTools[1], testTools[1]}},
		"names 'sub', which is not":           {Tools: testTools, ToolChoice: ToolChoice{Function: "sub"}},
		"there are no tools":                  {ToolChoice: ToolChoice{Required: true}},
	} {
		if _, err := r.Render(t.Context(), traits, &request); infer.CodeOf(err) != infer.InvalidArgument || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an invalid argument with %q", err, want)
		}
	}
}

func TestForcedCalls(t *testing.T) {
	r := newRenderer(t)
	const add, now = `{"name": "add", "arguments": {"b": 1}}`, `{"name": "now", "arguments": {}}`
	required := ToolChoice{Required: true}
	for _, c := range []struct {
		template string
		request  Request
		good     string
		calls    int
		bad      []string
	}{
		{plainTemplate, Request{ToolChoice: required}, "[" + add + ", " + now + "]", 2, []string{"Hello", "[]", `[{"name": "now", "arguments": {"b": 1}}]`}},
		{hermesTemplate, Request{ToolChoice: required, SingleCall: true}, now, 1, []string{"[" + add + ", " + now + "]"}},
		{mistralTemplate, Request{ToolChoice: ToolChoice{Function: "add"}}, add, 1, []string{now, strings.Replace(add, "1", `"1"`, 1)}},
		{llamaTemplate, Request{ToolChoice: required}, `{"name": "now", "parameters": {}}`, 1, []string{now}},
	} {
		c.request.Messages, c.request.Tools = question, testTools
		prompt, err := r.Render(t.Context(), &llm.Traits{ChatTemplate: c.template}, &c.request)
		if err != nil {
			t.Fatal(err)
		}
		source, err := grammar.For(*prompt.Structure)
		if err != nil {
			t.Fatal(err)
		}
		matcher, err := gbnf.Parse(source, nil)
		if err != nil {
			t.Fatal(err)
		}
		for _, text := range append(c.bad, c.good) {
			if ok, err := matcher.Matches(text); err != nil || ok != (text == c.good) {
				t.Errorf("%s allowed: %t, %v", text, ok, err)
			}
		}
		if content, calls := parseAll(prompt, c.good); content != "" || len(calls) != c.calls {
			t.Errorf("%s is read as %q and %v", c.good, content, calls)
		}
	}
}
