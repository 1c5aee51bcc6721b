package language

import (
	"bytes"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"neso/internal/infer"
)

// A stream's events do not depend on how it is cut, and whatever they say of tokens, the
// outcome has no negative count or gap. The input is read as a prompt's line too.
func FuzzEvents(f *testing.F) {
	f.Add(`data: {"choices": [{"delta": {"content": "a b"}}], "usage": {"completion_tokens": 2}}` + "\r\n\r\n: ping\n\n" +
		`data: {"choices": [{"text": "c",` + "\n" + `data: "finish_reason": "length"}], "usage": {"prompt_tokens": 3, "completion_tokens": 5}}` + "\n\ndata: [DONE]")
	f.Add(`data: {"text_output": ["a"], "num_output_tokens": [[2]]}` + "\n\n" + `data: {"text_output": "b", "num_output_tokens": 9223372036854775807, "finish_reason": "stop"}` + "\n\n")
	f.Add(`data: {"text_output": "a", "num_output_tokens": 1}` + "\n\n" + `data: {"text_output": "b"}` + "\n\nevent: error\ndata: {\"error\": {\"message\": \"\\u001b\"}}\n\n")
	f.Add(`{"text_input": "", "prompt": "Hello", "output_length": 20}`)
	f.Fuzz(func(t *testing.T, stream string) {
		checkPrompt(t, stream)
		var whole, cut [][]byte
		into := func(events *[][]byte) func([]byte) error {
			return func(data []byte) error {
				*events = append(*events, slices.Clone(data))
				return nil
			}
		}
		err := readEvents(strings.NewReader(stream), into(&whole))
		cutErr := readEvents(iotest.OneByteReader(strings.NewReader(stream)), into(&cut))
		if !slices.EqualFunc(whole, cut, bytes.Equal) || (err == nil) != (cutErr == nil) {
			t.Fatalf("whole %q and %v, in bytes %q and %v", whole, err, cut, cutErr)
		}
		if err != nil && infer.Printable(err.Error()) != err.Error() {
			t.Errorf("the error is not printable: %q", err)
		}

		var fromOpenAI, fromKServe answer
		fromOpenAI.reset()
		fromKServe.reset()
		for _, data := range whole {
			if part := new(reply); decode(data, part) == nil {
				part.tell(&fromOpenAI)
			}
			if part := new(response); decode(data, part) == nil {
				part.tell(&fromKServe)
			}
		}
		for _, a := range []*answer{&fromOpenAI, &fromKServe} {
			o := a.outcome(request{prompts: []string{"x"}, maxTokens: 8}, true)
			if min(o.PromptTokens, o.CachedTokens, o.OutputTokens) < 0 || len(o.Gaps) > 0 && slices.Min(o.Gaps) < 0 {
				t.Errorf("it has %d, %d and %d tokens, or a negative gap", o.PromptTokens, o.CachedTokens, o.OutputTokens)
			}
		}
	})
}

// A prompt that is taken has text, and a length that can be asked for.
func checkPrompt(t *testing.T, line string) {
	if p, err := parsePrompt([]byte(line)); err == nil && (p.Text == "" || p.OutputTokens < 0 || p.OutputTokens > MostTokens) {
		t.Errorf("got %+v", p)
	}
}
