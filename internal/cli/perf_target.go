package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"neso/internal/perf"
	"neso/internal/perf/inputs"
	"neso/internal/perf/kserve"
	"neso/internal/perf/language"
)

// A perfTarget is the model that the flags name, with the requests to send it.
type perfTarget struct {
	perf.Target
	description string
	notes       []string
	closers     []func() error
}

func (t *perfTarget) close() {
	for _, closer := range slices.Backward(t.closers) {
		_ = closer() // the process is about to end
	}
}

// openTarget returns a target to close even with an error.
func (s *perfSettings) openTarget(ctx context.Context) (t *perfTarget, err error) {
	t = &perfTarget{}
	if s.serviceKind != "openai" {
		if s.client, err = kserve.Dial(s.clientOptions()); err != nil {
			return t, err
		}
		t.closers = append(t.closers, s.client.Close)
	}
	prompted, err := s.llm.target(ctx, s)
	if err != nil {
		return t, err
	}
	if prompted == nil {
		return t, s.openTensors(ctx, t)
	}
	t.Target, t.description, t.notes = prompted, prompted.Description(), prompted.Notes()
	t.closers = append(t.closers, prompted.Close)
	for _, f := range s.tensorFlags() {
		s.ignore("a language model is sent prompts", f.name)
	}
	if s.batchSize > 1 && s.llm.api.Kind != language.Embeddings {
		s.ignore("a request to a language model has one prompt", "batch-size")
	}
	return t, nil
}

func (s *perfSettings) clientOptions() kserve.Options {
	options := s.server.clientOptions()
	options.Compression = s.compression
	// Inferences have no bound of their own: the measurement gives up on them, and counts their wait.
	options.QueryTimeout = cmp.Or(s.options.Timeout, perf.DefaultTimeout)
	options.JSONInputs, options.JSONOutputs = s.inputFormat == "json", s.outputFormat == "json"
	return options
}

func (s *perfSettings) openTensors(ctx context.Context, t *perfTarget) error {
	shapes, err := inputs.ParseShapes(s.shapes)
	if err != nil {
		return err
	}
	model, err := s.client.Model(ctx, s.model, s.version)
	if err != nil {
		return err
	}
	set, err := inputs.Build(model.Metadata, model.Config, inputs.Options{
		Data: s.inputData, BatchSize: s.batchSize, Shapes: shapes, StringLength: s.stringLength, StringData: s.stringData, Seed: uint64(s.seed),
	})
	if err != nil {
		return err
	}
	s.calls.Streaming = s.streaming
	target, err := s.client.Target(ctx, model, set, s.calls)
	if err != nil {
		return err
	}
	t.Target, t.description, t.notes = target, target.Description(), slices.Concat(set.Notes, target.Notes())
	if len(s.calledModels) == 0 {
		return nil
	}
	caller := &callingTarget{Target: target, client: s.client}
	for _, called := range s.calledModels {
		name, version, _ := strings.Cut(called, ":")
		model, err := s.client.Model(ctx, name, version)
		if err != nil {
			return fmt.Errorf("--bls-composing-models: %w", err)
		}
		caller.called = append(caller.called, model)
	}
	t.Target = caller
	return nil
}

// A callingTarget lists as members the models that its own code calls, which no config names.
type callingTarget struct {
	perf.Target
	client *kserve.Client
	called []*kserve.Model
}

func (t *callingTarget) Statistics(ctx context.Context) (*perf.ServerStatistics, error) {
	statistics, err := t.Target.Statistics(ctx)
	if statistics == nil {
		return nil, err
	}
	for _, model := range t.called {
		member, err := t.client.ServerStatistics(ctx, model)
		if member == nil {
			return nil, err
		}
		statistics.Members = append(statistics.Members, *member)
	}
	return statistics, nil
}
