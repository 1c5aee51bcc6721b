package language

import (
	"io"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
)

// played returns a target whose every measured request gets the same answer.
func played(t *testing.T, options Options, answer script) *Target {
	s := &scripted{answer: counting}
	target := chat(t, s, options)
	s.answer = func(body) script { s := answer; s.steps = slices.Clone(s.steps); return s }
	return target
}

func TestTokensAreTimed(t *testing.T) {
	role := event(`{"choices":[{"delta":{"role":"assistant","content":""}}]}`)
	running := func(text, total string) string {
		return event(`{"choices":[{"delta":{"content":"` + text + `"}}],"usage":{"prompt_tokens":9,"completion_tokens":` + total + `}}`)
	}
	for name, c := range map[string]struct {
		answer    script
		first     time.Duration
		gaps      []time.Duration
		tokens    int
		estimated bool
	}{
		"a role, a comment and an empty chunk are no tokens": {
			events(5*ms, role, ": ping\n\n", 5*ms, delta(""), 90*ms, delta("a"), 10*ms, delta("b"), 30*ms, delta("c"), finish("length"), 7*ms, usage(9, 3), event(done)),
			100 * ms,
			[]time.Duration{10 * ms, 30 * ms},
			3, false,
		},
		"a long chunk holds the tokens that are over": {
			events(50*ms, delta("a"), 10*ms, delta("b"), 30*ms, delta("c d e"), finish("length"), usage(9, 5), event(done)),
			50 * ms,
			[]time.Duration{10 * ms, 10 * ms, 10 * ms, 10 * ms},
			5, false,
		},
		"running totals count each chunk": {
			events(50*ms, running("a", "2"), 30*ms, running("b", "5"), 8*ms, running("long text", "6"), finish("stop"), event(done)),
			50 * ms,
			[]time.Duration{0, 10 * ms, 10 * ms, 10 * ms, 8 * ms},
			6, false,
		},
		"tokens without text end with the answer": {
			events(50*ms, delta("a"), 10*ms, delta("b"), 10*ms, finish("length"), usage(9, 3), event(done)),
			50 * ms,
			[]time.Duration{10 * ms, 10 * ms},
			3, false,
		},
		"thoughts and calls are tokens": {
			events(20*ms, event(`{"choices":[{"delta":{"reasoning_content":"hm"}}]}`), 4*ms,
				event(`{"choices":[{"delta":{"content":null,"tool_calls":[{"function":{"arguments":"{}"}}]}}]}`), usage(9, 2), event(done)),
			20 * ms,
			[]time.Duration{4 * ms},
			2, false,
		},
		"one chunk shows no gaps": {events(70*ms, delta("a b c"), usage(9, 3), event(done)), 70 * ms, nil, 3, false},
		"without usage, words are counted": {
			events(20*ms, delta("a"), 8*ms, delta(" b c"), finish("stop")), 20 * ms, []time.Duration{4 * ms, 4 * ms}, 3, true,
		},
		"an event may come in parts, lines and CRLF": {
			events(`data:{"choices":`, 3*ms, "\r\ndata: [{\"text\":\"a\"}]}\r\n", 4*ms, "\r\n", usage(9, 1), "data: [DONE]"), 7 * ms, nil, 1, false,
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				target, start := played(t, usual(), c.answer), time.Now()
				got := call(t, target)
				if got.Err != nil || got.FirstResponse.Sub(start) != c.first || !slices.Equal(got.Gaps, c.gaps) ||
					got.OutputTokens != c.tokens || got.Estimated != c.estimated {
					t.Errorf("first token after %v, and %+v", got.FirstResponse.Sub(start), got)
				}
			})
		})
	}
}

func TestWhatIsNoWholeAnswerIsAnError(t *testing.T) {
	for words, answer := range map[string]script{
		`the server failed: 'out of\x1b memory'`: events(delta("a"), event(`{"error":{"message":"out of\u001b memory"}}`), event(done)),
		"the server failed: 'overloaded'":        events(delta("a"), "event: error\n", event(`{"message":"overloaded"}`)),
		"before the answer was complete":         events(delta("a"), delta("b")),
		"complete: unexpected EOF":               events(delta("a"), finish("stop"), io.ErrUnexpectedEOF),
		"the stream ended":                       events(delta("a"), finish("stop"), `data: {"usa`),
		"no part of an answer":                   events(event("<html>")),
		"has no choices":                         events(event(done)),
		"finish reason 'abort'":                  events(delta("a"), finish("abort"), event(done)),
		"status 503: 'queue is full'":            plain(503, `{"error":"queue is full"}`),
		"status 401: 'no'; check --api-key":      plain(401, `{"detail":"no"}`),
		"--streaming=false":                      plain(200, `{"choices":[{"message":{"content":"a"}}]}`),
	} {
		wantError(t, call(t, played(t, usual(), answer)).Err, words)
	}
}

func TestAnAnswerThatIsNotStreamedHasCountsAndNoTimes(t *testing.T) {
	options := usual()
	options.Streaming = false
	got := call(t, played(t, options, plain(200, `{"choices":[{"message":{"content":"a"}}],
		"usage":{"prompt_tokens":9,"completion_tokens":4,"prompt_tokens_details":{"cached_tokens":5}}}`)))
	if got.Err != nil || !got.FirstResponse.IsZero() || got.Gaps != nil || got.PromptTokens != 9 || got.CachedTokens != 5 || got.OutputTokens != 4 {
		t.Errorf("got %+v", got)
	}
}

func TestFieldsThatAServerRefusesAreLeftOut(t *testing.T) {
	for _, c := range []struct{ refused, want []string }{
		{nil, []string{"ignore_eos", "max_tokens", "stream_options"}},
		{[]string{"ignore_eos"}, []string{"max_tokens", "stream_options"}},
		{[]string{"ignore_eos", "max_tokens"}, []string{"max_completion_tokens", "stream_options"}},
		{[]string{"stream_options"}, []string{"ignore_eos", "max_tokens"}},
	} {
		s := &scripted{answer: func(b body) script {
			if slices.ContainsFunc(c.refused, func(name string) bool { return b[name] != nil }) {
				return plain(400, `{"error":{"message":"unknown field"}}`)
			}
			return counting(b)
		}}
		target := chat(t, s, usual())
		if err := call(t, target).Err; err != nil {
			t.Fatal(err)
		}
		sent := slices.DeleteFunc([]string{"ignore_eos", "max_completion_tokens", "max_tokens", "stream_options"},
			func(name string) bool { return s.bodies[len(s.bodies)-1][name] == nil })
		if !slices.Equal(sent, c.want) || slices.Contains(target.Notes(), mayBeLess) != slices.Contains(c.refused, ignoreEOS) {
			t.Errorf("without %v: sent %v, and noted %q", c.refused, sent, target.Notes())
		}
	}
}

func TestAFirstRequestThatFailsSaysWhy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for words, answer := range map[string]script{
			"model 'm' failed a first request by POST /v1/chat/completions: status 404: 'no such model'": plain(404, `{"error":{"message":"no such model"}}`),
			"no answer within 2m0s": events(time.Hour),
		} {
			s := &scripted{answer: func(body) script { return answer }}
			_, err := OpenAI(t.Context(), s.server("http://scripted"), API{Kind: Chat}, usual())
			if wantError(t, err, words); len(s.bodies) != 1 {
				t.Errorf("%s: asked %d times", words, len(s.bodies))
			}
		}
	})
}

func TestTheRequest(t *testing.T) {
	options := usual()
	options.Prompts, options.Extra = []Prompt{{Text: `"Hi"`}}, body{"temperature": 0, "ignore_eos": false, "max_tokens": 5}
	s := &scripted{answer: counting}
	target, err := OpenAI(t.Context(), s.server("http://scripted/proxy/v1/"), API{Kind: Completions}, options)
	if err != nil {
		t.Fatal(err)
	}
	call(t, target)
	want := body{
		"model": "m", "prompt": `"Hi"`, "max_tokens": 5.0, "temperature": 0.0, "ignore_eos": false,
		"stream": true, "stream_options": body{"include_usage": true},
	}
	if diff := cmp.Diff(want, s.bodies[1]); diff != "" {
		t.Error(diff)
	}
	if r := s.requests[1]; r.URL.Path != "/proxy/v1/completions" || r.Header.Get("Authorization") != "Bearer key" {
		t.Errorf("sent %v to %v", r.Header, r.URL)
	}
	if got := target.Description(); !strings.Contains(got, "answers of 5 tokens") {
		t.Error(got)
	}
}

func TestEmbeddings(t *testing.T) {
	missing := 0
	s := &scripted{answer: func(b body) script {
		vectors := slices.Repeat([]string{`{"embedding":[1]}`}, len(b["input"].([]any))-missing)
		return plain(200, `{"data":[`+strings.Join(vectors, ",")+`],"usage":{"prompt_tokens":12}}`)
	}}
	target, err := OpenAI(t.Context(), s.server("http://scripted"), API{Kind: Embeddings, Rows: 3}, usual())
	if err != nil {
		t.Fatal(err)
	}
	if got := call(t, target); got.Err != nil || got.Rows != 3 || got.PromptTokens != 12 || got.OutputTokens != 0 || got.Estimated {
		t.Errorf("got %+v", got)
	}
	missing = 1
	wantError(t, call(t, target).Err, "2 embeddings for 3 texts")
}
