// Package backendtest checks that a backend keeps the contract of package backend.
package backendtest

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"neso/internal/backend"
	"neso/internal/config"
	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/tensor"
)

// The tensors of the model under test: FP32, with the batch dimension and one
// more of any size.
const (
	InputA, InputB  = "A", "B"
	Sum, Difference = "SUM", "DIFFERENCE"
)

// A Subject is a backend, with a model for it.
type Subject struct {
	Backend backend.Backend
	// File is the model's name within its version folder, and Content is a model
	// that returns A+B and A-B, unless it is a language model.
	File    string
	Content []byte
	// Settings are added to the configuration, for a File that does not imply its backend.
	Settings string
	// Language says that Content continues any text for 200 tokens, by the tensors of
	// package llm, and needs no configuration.
	Language bool
	// Function, if set, is what Content computes instead, for a format that cannot add tensors.
	Function *Function

	fromSnapshot bool
}

// Run checks every term of the contract. A backend.Snapshotter must keep them
// from its snapshot too.
func Run(t *testing.T, s Subject) {
	s.serving(t)
	t.Run("a damaged file is refused by name", s.damagedFile)
	if _, ok := s.Backend.(backend.Snapshotter); ok {
		t.Run("snapshot", s.snapshots)
	}
}

func (s Subject) serving(t *testing.T) {
	t.Run("memory is accounted for", s.memory)
	if s.Language {
		s.generating(t)
		return
	}
	t.Run("each request gets its own rows and outputs", s.ownRows)
	t.Run("instances run at the same time", s.concurrentInstances)
	t.Run("a cancelled request is answered and spares the others", s.cancellation)
	t.Run("a bad request spares the others", s.badRequest)
	t.Run("outputs outlive the inputs and the model", s.outputLifetime)
}

func (s Subject) memory(t *testing.T) {
	if memory := s.open(t).Memory(); memory.Mapped < 0 || memory.Private < 0 || memory.Total() == 0 {
		t.Errorf("got %+v", memory)
	}
}

func (s Subject) ownRows(t *testing.T) {
	instance := s.open(t).instance(t)
	outputs := s.function().Outputs
	calls := []*call{s.newCall(t.Context(), 1, 1), s.newCall(t.Context(), 3, 100, outputs[1]), s.newCall(t.Context(), 2, 1000, outputs[0])}
	execute(instance, calls...)
	for _, c := range calls {
		c.expectAnswer(t)
	}
}

func (s Subject) concurrentInstances(t *testing.T) {
	model := s.open(t)
	var group sync.WaitGroup
	for i := range 4 {
		instance := model.instance(t)
		group.Go(func() {
			for round := range 50 {
				c := s.newCall(t.Context(), 1+round%8, float32(i*1000+round))
				execute(instance, c)
				c.expectAnswer(t)
			}
		})
	}
	group.Wait()
}

func (s Subject) cancellation(t *testing.T) {
	instance := s.open(t).instance(t)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	gone, wanted := s.newCall(ended, 2, 1), s.newCall(t.Context(), 2, 50)
	execute(instance, gone, wanted)
	wanted.expectAnswer(t)
	// Stopping is advice, so an answer is as good as a cancellation.
	if response := gone.wait(t); response.Err != nil && infer.CodeOf(response.Err) != infer.Cancelled {
		t.Errorf("the cancelled request failed with %v", response.Err)
	} else {
		response.Release()
	}
}

func (s Subject) badRequest(t *testing.T) {
	instance := s.open(t).instance(t)
	bad := s.newCall(t.Context(), 1, 1)
	bad.Inputs[0] = counting(bad.Inputs[0].Name, tensor.Shape{1, Columns + 1}, 0, 1)
	execute(instance, bad)
	if response := bad.wait(t); response.Err == nil {
		t.Error("an input of the wrong width was taken")
	}
	good := s.newCall(t.Context(), 1, 1)
	execute(instance, good)
	good.expectAnswer(t)
}

func (s Subject) outputLifetime(t *testing.T) {
	var response infer.Response
	c := s.newCall(context.Background(), 4, 7)
	t.Run("while open", func(t *testing.T) {
		instance := s.open(t).instance(t)
		execute(instance, c)
		response = c.wait(t)
		clear(c.Inputs[0].Data)
		next := s.newCall(t.Context(), 4, 900)
		execute(instance, next)
		next.expectAnswer(t)
	})
	c.check(t, response)
}

func (s Subject) damagedFile(t *testing.T) {
	s.Content = s.Content[:len(s.Content)/2]
	spec, _ := s.write(t)
	model, err := s.openSource(t, spec)
	if err == nil {
		_ = model.Close()
		t.Fatal("half a model was opened")
	}
	if !strings.Contains(err.Error(), s.File) {
		t.Errorf("the error does not name %s: %v", s.File, err)
	}
}

func (s Subject) write(t *testing.T) (backend.Spec, *config.Draft) {
	dir := filepath.Join(t.TempDir(), "subject")
	versionDir := filepath.Join(dir, "1")
	must(t, os.MkdirAll(versionDir, 0o755))
	must(t, os.WriteFile(filepath.Join(versionDir, s.File), s.Content, 0o644))
	if !s.Language {
		must(t, os.WriteFile(filepath.Join(dir, "config.pbtxt"), []byte(s.Settings+s.function().Config), 0o644))
	}
	draft, err := config.Load(dir, "")
	must(t, err)
	must(t, draft.Resolve("subject", config.Options{AutoComplete: true}))
	log := slog.New(slog.NewTextHandler(t.Output(), nil))
	return backend.Spec{Name: "subject", Version: 1, Dir: dir, VersionDir: versionDir, Config: draft.Config(), Log: log}, draft
}

// openSource does without a snapshot, as a server does that has none.
func (s Subject) openSource(t *testing.T, spec backend.Spec) (backend.Model, error) {
	model, err := s.Backend.Open(t.Context(), spec)
	if errors.Is(err, backend.ErrNeedsSnapshot) {
		return s.Backend.(backend.Converter).OpenConverted(t.Context(), spec)
	}
	return model, err
}

type openModel struct {
	backend.Model
	config *pb.ModelConfig
}

// open returns a model that is closed, after its instances, when the test ends.
func (s Subject) open(t *testing.T) openModel {
	spec, draft := s.write(t)
	var model backend.Model
	var err error
	if s.fromSnapshot {
		model, err = s.snapshotter().OpenSnapshot(t.Context(), spec, s.build(t, spec))
	} else {
		model, err = s.openSource(t, spec)
	}
	must(t, err)
	t.Cleanup(func() { must(t, model.Close()) })
	cfg, _, err := draft.Complete(model.Describe(), config.Options{AutoComplete: true})
	must(t, err)
	return openModel{model, cfg}
}

func (m openModel) instance(t *testing.T) backend.Instance {
	instance, err := m.NewInstance(t.Context(), backend.InstanceSpec{Name: "subject_0", Config: m.config, Group: m.config.GetInstanceGroup()[0]})
	must(t, err)
	t.Cleanup(func() { must(t, instance.Close()) })
	return instance
}

// A call's first input is first, first+1, ... and any other is 0, 2, 4, ...
type call struct {
	infer.Request
	want      [2]tensor.Tensor
	responses chan infer.Response
}

func (s Subject) newCall(ctx context.Context, rows int, first float32, outputs ...string) *call {
	f, shape := s.function(), tensor.Shape{int64(rows), Columns}
	inputs := []tensor.Tensor{counting(f.Inputs[0], shape, first, 1)}
	for _, name := range f.Inputs[1:] {
		inputs = append(inputs, counting(name, shape, 0, 2))
	}
	c := &call{want: f.Answer(inputs), responses: make(chan infer.Response, 8)}
	c.Request = infer.Request{
		Context: ctx, Model: "subject", Version: 1, Rows: rows,
		Inputs: inputs,
		Sink:   infer.SinkFunc(func(response infer.Response) { c.responses <- response }),
	}
	for _, name := range outputs {
		c.Outputs = append(c.Outputs, infer.RequestedOutput{Name: name})
	}
	return c
}

func counting(name string, shape tensor.Shape, first, step float32) tensor.Tensor {
	values := make([]float32, shape[0]*shape[1])
	for i := range values {
		values[i] = first + step*float32(i)
	}
	return tensor.Tensor{Name: name, Type: tensor.FP32, Shape: shape, Data: tensor.AsBytes(values)}
}

func execute(instance backend.Instance, calls ...*call) {
	var requests []*infer.Request
	for _, c := range calls {
		requests = append(requests, &c.Request)
	}
	instance.Execute(infer.NewBatch(requests))
}

func (c *call) wait(t *testing.T) infer.Response {
	t.Helper()
	select {
	case response := <-c.responses:
		if !response.Final || len(c.responses) > 0 {
			t.Error("expected one response, and that one final")
		}
		return response
	case <-time.After(time.Minute):
		t.Error("the request was never answered")
		return infer.Response{}
	}
}

func (c *call) expectAnswer(t *testing.T) {
	t.Helper()
	c.check(t, c.wait(t))
}

func (c *call) check(t *testing.T, response infer.Response) {
	t.Helper()
	defer response.Release()
	if response.Err != nil {
		t.Errorf("the request failed: %v", response.Err)
		return
	}
	for _, want := range c.want {
		switch got := tensor.Find(response.Outputs, want.Name); {
		case (got != nil) != c.Wants(want.Name):
			t.Errorf("%s: returned %t, wanted %t", want.Name, got != nil, c.Wants(want.Name))
		case got != nil && (got.Type != want.Type || !slices.Equal(got.Shape, want.Shape) || !slices.Equal(got.Data, want.Data)):
			t.Errorf("%s = %v %v %v, want %v %v", want.Name, got.Type, got.Shape,
				tensor.View[float32](slices.Clone(got.Data)), want.Shape, tensor.View[float32](want.Data))
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
