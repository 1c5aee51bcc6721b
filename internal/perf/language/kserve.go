package language

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"net/url"
	"strings"

	"neso/internal/infer"
	"neso/internal/llm"
	"neso/internal/perf/kserve"
	"neso/internal/tensor"
)

// Generate returns a target for a model that Generates, by Triton's generate routes.
func Generate(ctx context.Context, server Server, model *kserve.Model, options Options) (*Target, error) {
	t := &Target{options: options, rows: 1, client: server.client(), way: "generate"}
	if streams(model) {
		t.way = "generate_stream"
	}
	address := strings.TrimSuffix(server.URL.String(), "/") + "/v2/models/" + url.PathEscape(model.Name)
	if model.Version != "" {
		address += "/versions/" + url.PathEscape(model.Version)
	}
	to := endpoint{t.client, address + "/" + t.way, server.Headers}
	return t.prepareTensors(ctx, model, func(s *signature) route { return &generate{to, s} })
}

// GRPC returns a target for a model that Generates, by a client that speaks gRPC.
func GRPC(ctx context.Context, client *kserve.Client, model *kserve.Model, options Options) (*Target, error) {
	t := &Target{options: options, rows: 1, way: "gRPC"}
	return t.prepareTensors(ctx, model, func(s *signature) route { return &overGRPC{client, model, s} })
}

// streams reports whether a model can give more than one response.
func streams(model *kserve.Model) bool {
	if model.Config == nil {
		return find(model.Metadata.GetInputs(), llm.Stream) != nil
	}
	return model.Config.GetModelTransactionPolicy().GetDecoupled()
}

func (t *Target) prepareTensors(ctx context.Context, model *kserve.Model, by func(*signature) route) (*Target, error) {
	if err := t.options.readExtra(); err != nil {
		return nil, err
	}
	if t.options.Streaming && !streams(model) {
		t.options.Streaming = false
		t.notes = append(t.notes, "The model is not decoupled, so it cannot stream, and its tokens are not timed.")
	}
	forced := &signature{inputs: model.Metadata.GetInputs(), options: &t.options, ignoresEOS: true}
	if err := forced.check(model.Config); err != nil {
		return nil, fmt.Errorf("model %s: %w", infer.Quote(model.Name), err)
	}
	dialects := []dialect{{by(forced), ""}}
	switch {
	case !forced.takes(maxTokens):
		dialects[0].note = "The model has no input for max_tokens, so the length of its answers is its own."
	case forced.takes(ignoreEOS):
		dialects = append(dialects, dialect{by(&signature{inputs: forced.inputs, options: &t.options}), mayBeLess})
	case !forced.has(minTokens):
		dialects[0].note = mayBeLess
	}
	return t.prepare(ctx, dialects)
}

// A response has the outputs that matter, of the first choice.
type response struct {
	mayFail
	Text   first[string] `json:"text_output"`
	Finish first[string] `json:"finish_reason"`
	Prompt first[int]    `json:"num_input_tokens"`
	Cached first[int]    `json:"num_cached_tokens"`
	Output first[int]    `json:"num_output_tokens"`
}

// first is the first element of an output, which in JSON is a value or a list.
type first[T any] struct {
	value T
	set   bool
}

func (f *first[T]) UnmarshalJSON(data []byte) error {
	if data[0] != '[' {
		f.set = string(data) != "null"
		return json.Unmarshal(data, &f.value)
	}
	var list []first[T]
	err := json.Unmarshal(data, &list)
	if len(list) > 0 {
		*f = list[0]
	}
	return err
}

func (r *response) tell(a *answer) {
	tokens := unknown
	if r.Output.set && r.Output.value >= 0 {
		tokens = r.Output.value
	}
	a.add(r.Text.value, tokens)
	a.end(r.Finish.value)
	if r.Prompt.value > 0 {
		a.prompt = r.Prompt.value
	}
	a.cached = max(a.cached, r.Cached.value)
}

type generate struct {
	endpoint
	signature *signature
}

func (g *generate) ask(ctx context.Context, r request, a *answer) error {
	values, err := g.signature.values(r)
	if err != nil {
		return err
	}
	// No marker follows the last event, so only its finish reason can tell that it is the last.
	unfinished := g.signature.has(llm.ReturnFinishReason)
	_, err = g.post(ctx, values, func(data []byte) error {
		var part response
		if err := decode(data, &part); err != nil {
			return err
		}
		part.tell(a)
		unfinished = part.Finish.value == llm.Unfinished
		return nil
	})
	if err == nil && unfinished {
		return errCut
	}
	return err
}

type overGRPC struct {
	client    *kserve.Client
	model     *kserve.Model
	signature *signature
}

func (g *overGRPC) ask(ctx context.Context, r request, a *answer) error {
	values, err := g.signature.values(r)
	if err != nil {
		return err
	}
	call := kserve.Request{Model: g.model.Name, Version: g.model.Version}
	if call.Inputs, err = g.signature.tensors(values); err != nil {
		return err
	}
	each := func(outputs []tensor.Tensor) error {
		part := response{
			Text: textIn(outputs, llm.TextOutput), Finish: textIn(outputs, llm.FinishReason),
			Prompt: countIn(outputs, llm.NumInputTokens), Cached: countIn(outputs, llm.NumCachedTokens), Output: countIn(outputs, llm.NumOutputTokens),
		}
		part.tell(a)
		return nil
	}
	if streams(g.model) {
		return g.client.Stream(ctx, call, each)
	}
	outputs, err := g.client.Infer(ctx, call)
	if err != nil {
		return err
	}
	return each(outputs)
}

func textIn(outputs []tensor.Tensor, name string) first[string] {
	if t := tensor.Find(outputs, name); t != nil && t.Type == tensor.Bytes {
		text, _, ok := tensor.CutString(t.Data)
		return first[string]{string(text), ok}
	}
	return first[string]{}
}

// countIn reads the low half of a count that has 64 bits.
func countIn(outputs []tensor.Tensor, name string) first[int] {
	if t := tensor.Find(outputs, name); t != nil && len(t.Data) >= 4 {
		switch t.Type {
		case tensor.Int32, tensor.Uint32, tensor.Int64, tensor.Uint64:
			return first[int]{int(int32(binary.LittleEndian.Uint32(t.Data))), true}
		default:
		}
	}
	return first[int]{}
}
