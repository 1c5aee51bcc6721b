package backendtest

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"neso/internal/backend"
	"neso/internal/infer"
	"neso/internal/llm"
	"neso/internal/tensor"
)

// generating is serving's terms, for a model that streams text.
func (s Subject) generating(t *testing.T) {
	t.Run("each request gets its own text, from any instance", s.ownText)
	t.Run("a cancelled or bad request is answered and spares the others", s.troubledNeighbours)
	t.Run("a reader that stalls holds back no other", s.stalledReader)
	t.Run("responses outlive the inputs and the model", s.textLifetime)
}

// A Generation is a request to a language model, and its responses.
type Generation struct {
	infer.Request
	responses chan infer.Response
}

// NewGeneration asks for a stream. sampling is JSON.
func NewGeneration(ctx context.Context, prompt, sampling string) *Generation {
	g := &Generation{responses: make(chan infer.Response, 1024)}
	g.Request = infer.Request{
		Context: ctx, Model: "subject", Version: 1, Rows: 1,
		Inputs: []tensor.Tensor{
			{Name: llm.TextInput, Type: tensor.Bytes, Shape: tensor.Shape{1}, Data: tensor.AppendString(nil, prompt)},
			{Name: llm.Stream, Type: tensor.Bool, Shape: tensor.Shape{1}, Data: []byte{1}},
			{Name: llm.SamplingParameters, Type: tensor.Bytes, Shape: tensor.Shape{1}, Data: tensor.AppendString(nil, sampling)},
		},
		Sink: infer.SinkFunc(func(response infer.Response) { g.responses <- response }),
	}
	return g
}

// Start hands g to an instance.
func (g *Generation) Start(instance backend.Instance) *Generation {
	instance.Execute(infer.NewBatch([]*infer.Request{&g.Request}))
	return g
}

// Stall has the sink block on g's first response, which must not be its last, until release.
func (g *Generation) Stall() (reached <-chan struct{}, release func()) {
	first, released, next := make(chan struct{}), make(chan struct{}), g.Sink
	hold := sync.OnceFunc(func() {
		close(first)
		<-released
	})
	g.Sink = infer.SinkFunc(func(response infer.Response) {
		hold()
		next.Send(response)
	})
	return first, sync.OnceFunc(func() { close(released) })
}

// Text waits for the final response, and joins the text of all.
func (g *Generation) Text(t *testing.T) (string, error) {
	t.Helper()
	return textOf(t, g.wait(t))
}

func (g *Generation) wait(t *testing.T) (all []infer.Response) {
	t.Helper()
	for len(all) == 0 || !all[len(all)-1].Final {
		select {
		case response := <-g.responses:
			all = append(all, response)
		case <-time.After(time.Minute):
			t.Fatal("the request was never answered")
		}
	}
	t.Cleanup(func() {
		if len(g.responses) > 0 {
			t.Error("a response followed the final one")
		}
	})
	return all
}

func textOf(t *testing.T, responses []infer.Response) (text string, err error) {
	t.Helper()
	for _, response := range responses {
		if err = response.Err; err == nil {
			if len(response.Outputs) != 1 || response.Outputs[0].Name != llm.TextOutput || response.Outputs[0].Check() != nil {
				t.Fatalf("got the outputs %+v", response.Outputs)
			}
			piece, _, _ := tensor.CutString(response.Outputs[0].Data)
			text += string(piece)
		}
		response.Release()
	}
	return text, err
}

const greedy = `{"temperature": 0, "max_tokens": 8}`

func alone(t *testing.T, instance backend.Instance, prompt string) string {
	t.Helper()
	text, err := NewGeneration(t.Context(), prompt, greedy).Start(instance).Text(t)
	if err != nil || text == "" {
		t.Fatalf("got %q, %v", text, err)
	}
	return text
}

func (g *Generation) expectText(t *testing.T, want string) {
	t.Helper()
	if got, err := g.Text(t); err != nil || got != want {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}

func (s Subject) ownText(t *testing.T) {
	model := s.open(t)
	instances := []backend.Instance{model.instance(t), model.instance(t)}
	want := map[*Generation]string{}
	for i := range 6 {
		prompt := fmt.Sprint("Request ", i)
		want[NewGeneration(t.Context(), prompt, greedy)] = alone(t, instances[0], prompt)
	}
	for g := range want {
		g.Start(instances[0])
		instances[0], instances[1] = instances[1], instances[0]
	}
	for g, text := range want {
		g.expectText(t, text)
	}
}

func (s Subject) troubledNeighbours(t *testing.T) {
	instance := s.open(t).instance(t)
	want := alone(t, instance, "Hello")
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	gone, bad, good := NewGeneration(ended, "Hello", greedy), NewGeneration(t.Context(), "Hello", "{"), NewGeneration(t.Context(), "Hello", greedy)
	instance.Execute(infer.NewBatch([]*infer.Request{&gone.Request, &bad.Request, &good.Request}))
	good.expectText(t, want)
	if _, err := gone.Text(t); err != nil && infer.CodeOf(err) != infer.Cancelled {
		t.Errorf("the cancelled request failed with %v", err)
	}
	if _, err := bad.Text(t); infer.CodeOf(err) != infer.InvalidArgument {
		t.Errorf("the bad request got %v", err)
	}
}

func (s Subject) stalledReader(t *testing.T) {
	instance := s.open(t).instance(t)
	want := alone(t, instance, "Hello")
	stalled := NewGeneration(t.Context(), "Stall", `{"max_tokens": 200, "ignore_eos": true}`)
	reached, release := stalled.Stall()
	defer release()
	stalled.Start(instance)
	<-reached
	NewGeneration(t.Context(), "Hello", greedy).Start(instance).expectText(t, want)
	release()
	if text, err := stalled.Text(t); err != nil || text == "" {
		t.Errorf("the stalled request got %q, %v", text, err)
	}
}

func (s Subject) textLifetime(t *testing.T) {
	var responses []infer.Response
	var want string
	t.Run("while open", func(t *testing.T) {
		instance := s.open(t).instance(t)
		g := NewGeneration(t.Context(), "Hello", greedy).Start(instance)
		responses = g.wait(t)
		clear(g.Inputs[0].Data)
		want = alone(t, instance, "Hello")
	})
	if got, err := textOf(t, responses); err != nil || got != want {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}
