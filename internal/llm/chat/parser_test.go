package chat

import (
	"flag"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func init() { _ = flag.Set("rapid.seed", "1") } // the command line can still override it

// parseAll writes each call as its name and its arguments.
func parseAll(prompt *Prompt, pieces ...string) (content string, calls []string) {
	p := prompt.NewParser()
	add := func(text string, found []ToolCall) {
		content += text
		for _, call := range found {
			calls = append(calls, call.Name+call.Arguments)
		}
	}
	for _, piece := range pieces {
		add(p.Feed(piece))
	}
	add(p.Finish())
	return content, calls
}

const (
	addCall = `{"name": "add", "arguments": {"s": "</tool_call> é}"}}`
	added   = `add{"s": "</tool_call> é}"}`
	nowCall = `{"name": "now"}`
)

var outputs = []struct {
	syntax        *callSyntax
	text, content string
	calls         []string
}{
	{hermesSyntax, "Let me see.\n<tool_call>\n" + addCall + "\n</tool_call>\n<tool_call>" + nowCall + "</tool_call>\n", "Let me see.", []string{added, "now{}"}},
	{hermesSyntax, "<tool_call>" + nowCall + "</tool_call> Done. ", " Done. ", []string{"now{}"}},
	{hermesSyntax, "<tool_call>" + nowCall + "\n</tool", "", []string{"now{}"}},
	{hermesSyntax, `<tool_call>{"name": "add", "arguments": "{\"b\": 1}"}</tool_call>`, "", []string{`add{"b": 1}`}},
	{hermesSyntax, "<tool_call> oops <tool_call>" + nowCall + "</tool_call>", "<tool_call> oops", []string{"now{}"}},
	{
		hermesSyntax, "<tool_call>\n<function=add>\n<parameter=b>\n2\n</parameter>\n<parameter=s>\n3\n</parameter>\n<parameter=note>\n4\n</parameter>\n" +
			"<parameter=x>\nTrue\n</parameter>\n</function>\n</tool_call>", "", []string{`add{"b": 2, "s": "3", "note": "4", "x": true}`},
	},
	{mistralSyntax, "[TOOL_CALLS] [" + addCall + ", " + nowCall + "]", "", []string{added, "now{}"}},
	{mistralSyntax, `Sure[TOOL_CALLS]add[ARGS]{"b": 1}[TOOL_CALLS]now[CALL_ID]abcdefghi[ARGS]{}`, "Sure", []string{`add{"b": 1}`, "now{}"}},
	{llamaSyntax, ` {"name": "add", "parameters": {"b": 1}}; ` + nowCall, "", []string{`add{"b": 1}`, "now{}"}},
	{llamaSyntax, "<|python_tag|>" + nowCall, "", []string{"now{}"}},
	{plainSyntax, addCall + "\n<tool_call>" + nowCall + "</tool_call>", "", []string{added, "now{}"}},

	// These are all content.
	{syntax: nil, text: "<tool_call>" + nowCall + "</tool_call>"},
	{syntax: hermesSyntax, text: " a < b <tool \n"},
	{syntax: hermesSyntax, text: nowCall},
	{syntax: hermesSyntax, text: `<tool_call>{"name": "unknown"}</tool_call>`},
	{syntax: hermesSyntax, text: `<tool_call>{"name": "add", "arguments": [1]}</tool_call>`},
	{syntax: hermesSyntax, text: `<tool_call>{"name": "add", "arguments": {"b": }}</tool_call>`},
	{syntax: hermesSyntax, text: "So:\n<tool_call>" + addCall[:30]},
	{syntax: hermesSyntax, text: "<tool_call>" + nowCall + " and more"},
	{syntax: mistralSyntax, text: "[TOOL_CALLS][] [TOOL_CALLS]not a call"},
	{syntax: llamaSyntax, text: `{"name": "Ada", "age": 36}`},
	{syntax: llamaSyntax, text: "Write " + nowCall},
	{syntax: plainSyntax, text: "[1] is a footnote"},
}

func TestCallsAreSeparatedFromContent(t *testing.T) {
	for _, c := range outputs {
		if c.calls == nil {
			c.content = c.text
		}
		prompt := &Prompt{calls: c.syntax, tools: mustOffer(t)}
		for _, pieces := range [][]string{{c.text}, strings.Split(c.text, "")} {
			if content, calls := parseAll(prompt, pieces...); content != c.content || !slices.Equal(calls, c.calls) {
				t.Errorf("%q in %d pieces: got %q and %q", c.text, len(pieces), content, calls)
			}
		}
	}
}

func TestTokenBoundariesMakeNoDifference(t *testing.T) {
	fragments := []string{" ", "\n", ";", "a", "{", "[", "]", "<", "<tool_call>", "</tool_call>", "[TOOL_CALLS]", "<|python_tag|>", addCall, nowCall}
	for _, c := range outputs {
		fragments = append(fragments, c.text)
	}
	tools := mustOffer(t)
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOfN(rapid.SampledFrom(fragments), 1, 6).Draw(t, "text"), "")
		var pieces []string
		for rest := text; rest != ""; {
			size := min(len(rest), rapid.IntRange(0, 12).Draw(t, "size")+len(pieces)%2)
			pieces, rest = append(pieces, rest[:size]), rest[size:]
		}
		for _, syntax := range []*callSyntax{hermesSyntax, mistralSyntax, llamaSyntax, plainSyntax, {leading: true}} {
			prompt := &Prompt{calls: syntax, tools: tools}
			want, wantCalls := parseAll(prompt, text)
			if got, calls := parseAll(prompt, pieces...); got != want || !slices.Equal(calls, wantCalls) {
				t.Fatalf("%+v: in pieces %q and %q, whole %q and %q", syntax, got, calls, want, wantCalls)
			}
			if wantCalls == nil && want != text {
				t.Fatalf("%+v: no call, but the content is %q", syntax, want)
			}
		}
	})
}

func TestContentAndCallsAreNotHeldBack(t *testing.T) {
	p := (&Prompt{calls: mistralSyntax, tools: mustOffer(t), singleCall: true}).NewParser()
	if content, _ := p.Feed("One moment [TOOL"); content != "One moment" {
		t.Errorf("got %q", content)
	}
	_, calls := p.Feed("_CALLS][" + nowCall + "," + addCall + "]")
	if len(calls) != 1 || calls[0].Name != "now" || !regexp.MustCompile(`^[[:alnum:]]{9}$`).MatchString(calls[0].ID) {
		t.Errorf("got %+v, want only the first call, with an id that the template accepts", calls)
	}
}

func TestFalseStartsEndTheSearch(t *testing.T) {
	prompt := &Prompt{calls: hermesSyntax, tools: mustOffer(t)}
	for starts, want := range map[int]int{maxMalformed - 1: 1, maxMalformed: 0} {
		text := strings.Repeat("<tool_call>x", starts) + "<tool_call>" + nowCall + "</tool_call>"
		for _, pieces := range [][]string{{text}, strings.Split(text, "")} {
			if content, calls := parseAll(prompt, pieces...); len(calls) != want || (content == text) != (want == 0) {
				t.Errorf("after %d in %d pieces: %q and %q", starts, len(pieces), content, calls)
			}
		}
	}
}
