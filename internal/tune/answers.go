package tune

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"neso/internal/infer"
	"neso/internal/perf/inputs"
	"neso/internal/tensor"
	"neso/internal/tensor/agree"
	"neso/internal/tune/search"
	"neso/internal/tune/trial"
	"neso/internal/tune/variant"
)

const (
	// mostChecked bounds the requests or sequences that each candidate is checked with.
	mostChecked = 16
	// checkedSteps is the length of a generated sequence.
	checkedSteps = 4
	// gatheringDelay is long enough for the checked requests to meet in a batch.
	gatheringDelay = 100 * time.Millisecond
)

var errAnswersDiffer = errors.New("its answers differ from the original's")

// checks are what a target is asked, and what the original answers to each alone.
type checks struct {
	exchanges []trial.Exchange
	answers   trial.Answers
	// erratic says that the original does not repeat its own answers, so that they
	// cannot be checked.
	erratic bool
	// alone says that the original's answers depend on what else is in flight, or that
	// there are no two different requests to find that out with.
	alone bool
}

func (t *tuner) learnAnswers(ctx context.Context, target *target) error {
	ask := func(exchanges []trial.Exchange, atOnce int) (trial.Answers, error) {
		return t.server.Ask(ctx, target.Model, exchanges, atOnce, time.Hour) // ctx has the limit
	}
	target.exchanges = exchanges(target.inputs, target.Config.GetSequenceBatching() != nil)
	began := time.Now()
	if _, err := ask(target.exchanges[:1], 1); err != nil {
		return err
	}
	t.pace.request = max(t.pace.request, time.Since(began)/time.Duration(len(target.exchanges[0])))
	// Equal requests would hide rows that leak into each other.
	if len(target.exchanges) == 1 {
		if more := t.lookalikes(target); len(more) > 0 {
			more = more[:min(len(more), 3)]
			if _, err := ask(more, 1); err == nil {
				target.exchanges = append(target.exchanges, more...)
			}
		}
	}
	again := time.Now()
	first, err := ask(target.exchanges[:1], 1)
	if err != nil {
		return err
	}
	// A slow model gets fewer, so that checking a candidate costs about as much as a trial.
	affordable := int(t.trialLength() / (time.Since(again) + 1))
	target.exchanges = target.exchanges[:min(len(target.exchanges), max(affordable, 4))]

	if err := t.settle(ctx, target); err != nil {
		return err
	}
	if target.answers, err = ask(target.exchanges, 1); err != nil {
		return err
	}
	mixed, err := ask(target.exchanges, len(target.exchanges))
	if err != nil {
		// Its queue may be shorter than the check.
		if _, err := ask(target.exchanges[:1], 1); err != nil {
			return err
		}
	}
	switch {
	case len(first) > len(target.answers) || agree.Compare(first, target.answers[:len(first)]).Check(t.Variants.Exact) != nil:
		target.erratic = true
		t.notef("%s answers the same request differently each time, so its answers could not be checked, and its batching and format were left alone.", target.Name)
	case err != nil || agree.Compare(target.answers, mixed).Check(t.Variants.Exact) != nil:
		target.alone = true
		t.notef("As it is configured, %s does not give the same answers to requests that come together as to each alone. Its batching was left alone; check that it is right.", target.Name)
	case len(target.exchanges) == 1:
		target.alone = true
		t.notef("The batching of %s was left alone: checking mixed batches takes at least two different requests in --input-data.", target.Name)
	}
	return nil
}

// exchanges picks different requests, or sequences, from a set.
func exchanges(set *inputs.Set, sequences bool) (picked []trial.Exchange) {
	groups := set.Streams
	switch {
	case !sequences:
		groups = slices.Collect(slices.Chunk(set.Requests(), 1))
	case set.Generated:
		groups = slices.Collect(slices.Chunk(set.Requests(), checkedSteps))
	}
	for _, group := range groups {
		var exchange trial.Exchange
		for _, request := range group {
			exchange = append(exchange, request.Inputs)
		}
		if !slices.ContainsFunc(picked, func(other trial.Exchange) bool { return reflect.DeepEqual(other, exchange) }) {
			if picked = append(picked, exchange); len(picked) == mostChecked {
				break
			}
		}
	}
	return picked
}

// lookalikes generates requests in the shapes of the target's first, which can share its batches.
func (t *tuner) lookalikes(target *target) []trial.Exchange {
	opts := inputs.Options{Shapes: map[string]tensor.Shape{}, Seed: t.Inputs.Seed + 1}
	for _, input := range target.exchanges[0][0] {
		if opts.Shapes[input.Name] = input.Shape; target.Config.GetMaxBatchSize() > 0 {
			opts.Shapes[input.Name], opts.BatchSize = input.Shape[1:], t.Inputs.BatchSize
		}
	}
	set, err := inputs.Build(target.Metadata, target.Config, opts)
	if err != nil {
		return nil
	}
	more := exchanges(set, target.Config.GetSequenceBatching() != nil)
	return slices.DeleteFunc(more, func(e trial.Exchange) bool { return reflect.DeepEqual(e, target.exchanges[0]) })
}

func (t *tuner) settle(ctx context.Context, target *target) error {
	return t.server.Settle(ctx, target.members, func() error {
		_, err := t.server.Ask(ctx, target.Model, target.exchanges[:1], 1, t.pace.patience())
		return err
	})
}

// checkAnswers sends each target its requests all at once, and compares the answers with
// those that the original gave to each alone.
func (t *tuner) checkAnswers(ctx context.Context, settings map[string]search.Settings) error {
	for _, target := range t.targets {
		tolerance := t.Variants.Exact
		for _, member := range target.members {
			if format := variant.Format(settings[member].Variant); format != "" && format.Lossy() {
				tolerance = t.Variants.Lossy
			}
		}
		atOnce := len(target.exchanges)
		if target.alone {
			atOnce = 1
		}
		answers, err := t.server.Ask(ctx, target.Model, target.exchanges, atOnce, t.pace.patience())
		if err != nil {
			return err
		}
		if err := agree.Compare(target.answers, answers).Check(tolerance); err != nil && !target.erratic {
			return fmt.Errorf("model %s: %w: %w", infer.Quote(target.Name), errAnswersDiffer, err)
		}
	}
	return nil
}

// checkBatching takes batching out of the search for each model whose rows do not stay
// apart. Under load it is chance what meets in a batch, so this makes sure of it with a delay.
func (t *tuner) checkBatching(ctx context.Context) error {
	var batched []*model
	for _, m := range t.models {
		if t.serves(m, func(target *target) bool { return target.erratic || target.alone }) {
			m.MaxBatch = 0
		}
		if m.MaxBatch > 1 {
			batched = append(batched, m)
		}
	}
	try := func(models ...*model) error {
		settings := t.originalSettings()
		for _, m := range models {
			s := m.Original
			s.Batch, s.QueueDelay = min(m.MaxBatch, 2*mostChecked*max(t.Inputs.BatchSize, 1)), gatheringDelay
			settings[m.Name] = s
		}
		ctx, cancel := t.pace.limitLoad(ctx)
		defer cancel()
		if err := t.launchWith(ctx, settings); err != nil {
			return t.inUsersTerms(err)
		}
		return t.checkAnswers(ctx, settings)
	}
	if len(batched) > 1 && try(batched...) == nil {
		return nil
	}
	for _, m := range batched {
		if err := try(m); ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil {
			m.MaxBatch = 0
			for _, target := range t.targets {
				// The original has this fault too, and may only have been lucky so far.
				target.alone = target.alone || m.Original.Batch > 0 && slices.Contains(target.members, m.Name)
			}
			t.sayf("%s: batching is ruled out: %v", m.Name, err)
			t.notef("The batching of %s was left alone, because of what happened with several requests in one batch: %v.", m.Name, err)
		}
	}
	return nil
}

// serves reports whether a model works for a target of some kind.
func (t *tuner) serves(m *model, kind func(*target) bool) bool {
	return slices.ContainsFunc(t.targets, func(target *target) bool { return kind(target) && slices.Contains(target.members, m.Name) })
}
