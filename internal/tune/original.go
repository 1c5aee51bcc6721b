package tune

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"neso/internal/infer"
	"neso/internal/perf/inputs"
	"neso/internal/perf/kserve"
	"neso/internal/tensor"
	"neso/internal/tune/trial"
)

// A target is a model that is put under load.
type target struct {
	*kserve.Model
	// members are the tuned models that do its work: itself, unless it is an ensemble.
	members []string
	inputs  *inputs.Set
	checks
}

// learnOriginal serves the user's configuration, and learns from it what can be tuned and
// what the right answers are. It leaves that server running.
func (t *tuner) learnOriginal(ctx context.Context) error {
	limit := max(t.left(), 2*leastLoadLimit)
	ctx, cancel := context.WithTimeoutCause(ctx, limit,
		fmt.Errorf("it did not load and answer within %v; raise --time-budget, or install its runtime first with 'neso runtime install'", limit.Round(time.Second)))
	defer cancel()
	t.sayf("serving a copy of the original")
	for {
		copying := time.Now()
		if err := t.copy.fetch(); err != nil {
			return err
		}
		t.pace.copy += time.Since(copying)
		err := t.meetOriginal(ctx)
		if err == nil {
			return t.checkShapes()
		}
		if ctx.Err() != nil || !t.copy.needNamedIn(err) {
			return fmt.Errorf("the original cannot be measured: %w", t.inUsersTerms(err))
		}
	}
}

func (t *tuner) meetOriginal(ctx context.Context) error {
	t.targets, t.models = nil, nil
	began := time.Now()
	if err := t.launch(ctx, nil, false); err != nil {
		return err
	}
	t.pace.firstStart = time.Since(began)
	served := map[string]*kserve.Model{}
	for _, name := range t.copy.tuned {
		var err error
		if served[name], err = t.server.Model(ctx, name); err != nil {
			return err
		}
	}
	for _, name := range t.Models {
		if err := t.addTarget(ctx, served[name], members(served, name)); err != nil {
			return err
		}
	}
	for _, name := range t.copy.tuned {
		if served[name].Config.GetEnsembleScheduling() != nil {
			continue
		}
		m := &model{served: served[name], forms: map[string]*form{}}
		own, err := t.newForm(m, filepath.Join(t.copy.dir, name), served[name])
		if err != nil {
			return err
		}
		m.forms[""], m.Model = own, own.Space(t.record.Machine.Threads)
		t.models = append(t.models, m)
	}
	t.serving, t.pace.start = t.originalSettings(), time.Since(began)
	return nil
}

func members(served map[string]*kserve.Model, name string) (names []string) {
	if served[name].Config.GetEnsembleScheduling() == nil {
		return []string{name}
	}
	for _, step := range steps(served[name].Config) {
		names = append(names, members(served, step)...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (t *tuner) addTarget(ctx context.Context, served *kserve.Model, members []string) (err error) {
	target := &target{Model: served, members: members}
	if target.inputs, err = inputs.Build(served.Metadata, served.Config, t.inputsFor(served)); err != nil {
		return fmt.Errorf("model %s: %w", infer.Quote(served.Name), err)
	}
	for _, note := range target.inputs.Notes {
		t.notef("%s: %s", served.Name, note)
	}
	if err := t.learnAnswers(ctx, target); err != nil {
		if target.inputs.Generated && ctx.Err() == nil {
			err = errors.Join(err, errors.New("if it needs inputs that make sense, give some with --input-data FILE"))
		}
		return err
	}
	t.targets = append(t.targets, target)
	return nil
}

// inputsFor narrows the options to one of several models.
func (t *tuner) inputsFor(served *kserve.Model) inputs.Options {
	opts := t.Inputs
	if own, ok := t.InputData[served.Name]; ok {
		opts.Data = own
	}
	if len(t.Models) > 1 {
		opts.Shapes = map[string]tensor.Shape{}
		for _, input := range served.Metadata.GetInputs() {
			if shape, ok := t.Inputs.Shapes[input.GetName()]; ok {
				opts.Shapes[input.GetName()] = shape
			}
		}
	}
	return opts
}

// checkShapes refuses a --shape that inputsFor gave to no model.
func (t *tuner) checkShapes() error {
	for name := range t.Inputs.Shapes {
		if !slices.ContainsFunc(t.targets, func(target *target) bool { return t.inputsFor(target.Model).Shapes[name] != nil }) {
			return fmt.Errorf("--shape: none of the models has an input %s", infer.Quote(name))
		}
	}
	return nil
}

// inUsersTerms has an error name the user's files in place of their copies.
func (t *tuner) inUsersTerms(err error) error {
	return errors.New(strings.NewReplacer(t.out.work("serving"), t.Repository, t.copy.dir, t.Repository).Replace(err.Error()))
}

func (t *tuner) loads(concurrency map[string]int) (loads []trial.Load) {
	for _, target := range t.targets {
		loads = append(loads, trial.Load{Model: target.Model, Inputs: target.inputs, Concurrency: concurrency[target.Name]})
	}
	return loads
}
