package language

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"neso/internal/perf"
)

const ms = time.Millisecond

type body = map[string]any

// A script is an answer: its status, and then text to write, times to wait and perhaps an error
// that breaks the connection.
type script struct {
	status int
	stream bool
	steps  []any
}

func events(steps ...any) script { return script{http.StatusOK, true, steps} }

func plain(status int, text string) script { return script{status, false, []any{text}} }

func event(data string) string { return "data: " + data + "\n\n" }

func delta(text string) string {
	return event(fmt.Sprintf(`{"choices":[{"delta":{"content":%q}}]}`, text))
}

func finish(reason string) string {
	return event(fmt.Sprintf(`{"choices":[{"delta":{},"finish_reason":%q}]}`, reason))
}

func usage(prompt, output int) string {
	return event(fmt.Sprintf(`{"choices":[],"usage":{"prompt_tokens":%d,"completion_tokens":%d}}`, prompt, output))
}

// A scripted server has no sockets, so it runs on fake time. It serves one request at a time.
type scripted struct {
	answer   func(body) script
	requests []*http.Request
	bodies   []body
}

func (s *scripted) server(base string) Server {
	address, _ := url.Parse(base)
	return Server{URL: address, Headers: http.Header{"Authorization": {"Bearer key"}}, transport: s}
}

func (s *scripted) RoundTrip(r *http.Request) (*http.Response, error) {
	var sent body
	if err := json.NewDecoder(r.Body).Decode(&sent); err != nil {
		return nil, err
	}
	s.requests, s.bodies = append(s.requests, r), append(s.bodies, sent)
	answer := s.answer(sent)
	response := &http.Response{StatusCode: answer.status, Header: http.Header{}, Body: io.NopCloser(&playback{r, answer.steps})}
	if answer.stream {
		response.Header.Set("Content-Type", "text/event-stream; charset=utf-8")
	}
	return response, nil
}

type playback struct {
	request *http.Request
	steps   []any
}

func (p *playback) Read(into []byte) (int, error) {
	for ; len(p.steps) > 0; p.steps = p.steps[1:] {
		switch step := p.steps[0].(type) {
		case time.Duration:
			select {
			case <-time.After(step):
			case <-p.request.Context().Done():
				return 0, p.request.Context().Err()
			}
		case error:
			return 0, step
		case string:
			if step != "" {
				n := copy(into, step)
				p.steps[0] = step[n:]
				return n, nil
			}
		}
	}
	return 0, io.EOF
}

func promptOf(b body) string {
	if messages, isChat := b["messages"].([]any); isChat {
		return messages[0].(body)["content"].(string)
	}
	return b["prompt"].(string)
}

// counting is a server with a template of 20 tokens, whose tokenizer makes 3 tokens of 2 words.
func counting(b body) script {
	return events(delta("a"), finish("length"), usage(20+len(strings.Fields(promptOf(b)))*3/2, 1), event(done))
}

func usual() Options {
	return Options{Model: "m", Streaming: true, Prompt: Length{Mean: 200}, Output: Length{Mean: 8}}
}

func chat(t *testing.T, s *scripted, options Options) *Target {
	t.Helper()
	target, err := OpenAI(t.Context(), s.server("http://scripted"), API{Kind: Chat}, options)
	if err != nil {
		t.Fatal(err)
	}
	return target
}

func call(t *testing.T, target *Target) perf.Outcome {
	t.Helper()
	c, err := target.NewCaller(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return c.Call(t.Context())
}

func wantError(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("got the error %v, want one with %q", err, words)
	}
}
