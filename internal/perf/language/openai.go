package language

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
)

// A Kind is one of OpenAI's routes.
type Kind string

// The kinds, as --endpoint-type names them.
const (
	Chat        Kind = "chat"
	Completions Kind = "completions"
	Embeddings  Kind = "embeddings"
)

// Fields of a request, which are also sampling parameters or inputs.
const (
	maxTokens           = "max_tokens"
	maxCompletionTokens = "max_completion_tokens"
	minTokens           = "min_tokens"
	ignoreEOS           = "ignore_eos"
)

const (
	done      = "[DONE]"
	mayBeLess = "The server does not take ignore_eos, so answers may be shorter than was asked."
)

// An API is a route of an OpenAI server.
type API struct {
	Kind Kind
	// Path replaces the usual one, such as v1/chat/completions.
	Path string
	// Rows is how many texts a request for embeddings has.
	Rows int
}

// OpenAI returns a target for a model behind OpenAI's routes, once it has answered a first request.
func OpenAI(ctx context.Context, server Server, api API, options Options) (*Target, error) {
	if err := options.readExtra(); err != nil {
		return nil, err
	}
	t := &Target{options: options, rows: 1, client: server.client()}
	path := "v1/" + string(api.Kind)
	switch api.Kind {
	case Chat:
		path += "/completions"
	case Embeddings:
		t.rows, t.options.Streaming, t.options.Output = max(api.Rows, 1), false, Length{}
	}
	path = "/" + strings.TrimPrefix(cmp.Or(api.Path, path), "/")
	// OpenAI's clients take a base URL that ends in /v1.
	base := strings.TrimSuffix(server.URL.String(), "/")
	if strings.HasPrefix(path, "/v1/") {
		base = strings.TrimSuffix(base, "/v1")
	}
	t.way = "POST " + path
	return t.prepare(ctx, openAIDialects(openAI{
		endpoint: endpoint{t.client, base + path, server.Headers}, kind: api.Kind, options: &t.options,
	}))
}

// openAIDialects has vLLM's first, and then those of servers that refuse some of its fields.
func openAIDialects(route openAI) (dialects []dialect) {
	if route.kind == Embeddings {
		return []dialect{{route: &route}}
	}
	limits, usages := []string{maxTokens}, []bool{false}
	if _, set := route.options.Extra[maxCompletionTokens]; set {
		limits[0] = maxCompletionTokens
	} else if route.kind == Chat {
		limits = append(limits, maxCompletionTokens)
	}
	if route.options.Streaming {
		usages = []bool{true, false}
	}
	for _, route.usage = range usages {
		for _, route.limit = range limits {
			forced, free := route, route
			forced.ignoresEOS = true
			dialects = append(dialects, dialect{&forced, ""}, dialect{&free, mayBeLess})
		}
	}
	return dialects
}

type openAI struct {
	endpoint
	kind              Kind
	options           *Options
	limit             string
	ignoresEOS, usage bool
}

func (o *openAI) body(r request) map[string]any {
	body := map[string]any{"model": o.options.Model}
	switch o.kind {
	case Chat:
		body["messages"] = []map[string]string{{"role": "user", "content": r.prompts[0]}}
	case Completions:
		body["prompt"] = r.prompts[0]
	case Embeddings:
		body["input"] = r.prompts
	}
	if o.kind != Embeddings {
		body[o.limit], body["stream"] = r.maxTokens, o.options.Streaming
	}
	if o.ignoresEOS {
		body[ignoreEOS] = true
	}
	if o.usage {
		body["stream_options"] = map[string]bool{"include_usage": true}
	}
	maps.Copy(body, o.options.Extra)
	return body
}

type message struct {
	Content, Refusal, Reasoning string
	ReasoningContent            string `json:"reasoning_content"`
	ToolCalls                   []struct {
		Function struct{ Name, Arguments string }
	} `json:"tool_calls"`
}

// text is all that the model generated. Thoughts and calls are tokens like any other.
func (m *message) text() string {
	parts := []string{cmp.Or(m.Reasoning, m.ReasoningContent), m.Content, m.Refusal}
	for _, call := range m.ToolCalls {
		parts = append(parts, call.Function.Name, call.Function.Arguments)
	}
	return strings.Join(parts, "")
}

// A reply is a whole answer or a chunk of one.
type reply struct {
	mayFail
	Choices []struct {
		Text           string
		Delta, Message message
		FinishReason   string `json:"finish_reason"`
	}
	Data  []struct{}
	Usage struct {
		Prompt  int `json:"prompt_tokens"`
		Output  int `json:"completion_tokens"`
		Details struct {
			Cached int `json:"cached_tokens"`
		} `json:"prompt_tokens_details"`
	}
}

func (o *openAI) ask(ctx context.Context, r request, a *answer) error {
	ended, choices, vectors := false, 0, 0
	streamed, err := o.post(ctx, o.body(r), func(data []byte) error {
		if string(data) == done {
			ended = true
			return nil
		}
		var part reply
		if err := decode(data, &part); err != nil {
			return err
		}
		choices, vectors = choices+len(part.Choices), vectors+len(part.Data)
		part.tell(a)
		return nil
	})
	switch {
	case err != nil:
		return err
	case o.kind == Embeddings && vectors != len(r.prompts):
		return fmt.Errorf("the server gave %d embeddings for %d texts", vectors, len(r.prompts))
	case streamed && !ended && a.finish == "":
		return errCut
	case o.kind != Embeddings && choices == 0:
		return errors.New("the server's answer has no choices")
	case a.finish == "error" || a.finish == "abort":
		return fmt.Errorf("the server gave up, with the finish reason '%s'", a.finish)
	case o.options.Streaming && !streamed:
		return errors.New("the server did not stream its answer; add --streaming=false")
	}
	return nil
}

// tell takes a count of zero for none, which is how some servers fill the field. Those that send
// the usage with every chunk give running totals.
func (r *reply) tell(a *answer) {
	for _, choice := range r.Choices {
		tokens := unknown
		text := choice.Text + choice.Delta.text() + choice.Message.text()
		if r.Usage.Output > 0 && text != "" && (a.output != unknown || len(a.pieces) == 0) {
			tokens = max(r.Usage.Output-max(a.output, 0), 1)
		}
		a.add(text, tokens)
		a.end(choice.FinishReason)
	}
	if r.Usage.Prompt > 0 {
		a.prompt, a.cached = r.Usage.Prompt, max(r.Usage.Details.Cached, 0)
	}
	if r.Usage.Output > 0 {
		a.output = r.Usage.Output
	}
}
