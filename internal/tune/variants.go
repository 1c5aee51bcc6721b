package tune

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"neso/internal/perf/inputs"
	"neso/internal/repository"
	"neso/internal/tensor"
	"neso/internal/tune/files"
	"neso/internal/tune/result"
	"neso/internal/tune/trial"
	"neso/internal/tune/variant"
)

// mostSamples bounds the requests that a format is checked and calibrated with.
const mostSamples = 256

const outOfTime = "formats get a third of the time budget, and that ran out; give them their own time with --convert-timeout=10m"

// makeVariants adds the other formats that answer rightly to the search. Unless the user
// has given them time of their own, they get a third of what is left, installs aside.
func (t *tuner) makeVariants(ctx context.Context) error {
	limited, clock, cancel := allow(ctx, t.left()/3)
	defer cancel()
	if t.Variants.TimeLimit > 0 {
		limited = ctx
	}
	unused := slices.Clone(t.Formats)
	for _, m := range t.models {
		maker := t.maker(m, clock)
		for _, format := range maker.Formats() {
			unused = slices.DeleteFunc(unused, func(f variant.Format) bool { return f == format })
			if !slices.Contains(t.Formats, format) || t.serves(m, func(target *target) bool { return target.erratic }) {
				continue
			}
			same := func(v result.Variant) bool { return v.Model == m.Name && v.Name == string(format) }
			if at := slices.IndexFunc(t.record.Variants, same); at >= 0 && t.reuse(ctx, m, t.record.Variants[at]) {
				continue
			}
			began := time.Now()
			v := t.makeVariant(limited, m, maker, format)
			if t.Variants.TimeLimit > 0 {
				t.excuse(began)
			}
			if ctx.Err() != nil {
				return ctx.Err()
			}
			t.record.Variants = append(slices.DeleteFunc(t.record.Variants, same), v)
			if err := t.save(); err != nil {
				return err
			}
			if v.Rejected != "" {
				t.sayf("%s as %s: %s: %s", m.Name, format, v.Status, v.Rejected)
			} else {
				t.sayf("%s as %s: kept, with a deviation of %.2g on %s", m.Name, format, v.Deviation, v.Checked)
			}
		}
	}
	if t.FormatsNamed {
		for _, format := range unused {
			t.notef("The format %s does not apply to any of these models on their devices.", format)
		}
	}
	return nil
}

// reuse reports whether the outcome from before an interrupt stands.
func (t *tuner) reuse(ctx context.Context, m *model, v result.Variant) bool {
	if v.Rejected == "" {
		return t.adopt(ctx, m, variant.Format(v.Name)) == nil
	}
	return v.Rejected != outOfTime
}

func (t *tuner) maker(m *model, clock *allowance) *variant.Maker {
	original := variant.Original{Dir: m.forms[""].dir, Config: m.served.Config}
	var set *inputs.Set
	if at := slices.IndexFunc(t.targets, func(target *target) bool { return target.Name == m.Name }); at >= 0 {
		set = t.targets[at].inputs
	} else {
		original.IsStep = true
		set, _ = inputs.Build(m.served.Metadata, m.served.Config, inputs.Options{}) // without samples the maker skips every format
	}
	if set != nil {
		requests := set.Requests()
		for _, request := range requests[:min(len(requests), mostSamples)] {
			original.Samples = append(original.Samples, request.Inputs)
		}
		original.OwnSamples = !set.Generated
	}
	opts := t.Variants
	opts.Install = func(ctx context.Context, runtime string) (string, error) {
		if t.Variants.TimeLimit == 0 { // otherwise the whole format is off the clock
			defer clock.pause()()
			defer t.excuse(time.Now())
		}
		return t.Runtimes.Library(ctx, runtime)
	}
	opts.Ask = func(ctx context.Context, dir string, requests [][]tensor.Tensor) ([][]tensor.Tensor, error) {
		defer t.stop()
		if dir != original.Dir || !maps.Equal(t.serving, t.originalSettings()) {
			if err := t.launch(ctx, map[string]folder{m.Name: {dir: dir}}, true); err != nil {
				return nil, err
			}
		}
		exchanges := make([]trial.Exchange, len(requests))
		for i, request := range requests {
			exchanges[i] = trial.Exchange{request}
		}
		return t.server.Ask(ctx, m.served, exchanges, 1, t.pace.loadLimit())
	}
	return variant.NewMaker(original, t.out.variants(m.Name), opts)
}

func (t *tuner) makeVariant(ctx context.Context, m *model, maker *variant.Maker, format variant.Format) result.Variant {
	made := variant.Variant{Status: variant.Skipped}
	if ctx.Err() == nil {
		made = maker.Make(ctx, format)
	}
	if made.Status == variant.Kept {
		if err := t.adopt(ctx, m, format); err != nil {
			made.Status, made.Reason = variant.Failed, err.Error()
		}
	}
	if ctx.Err() != nil && (made.Status == variant.Failed || made.Reason == "" && made.Status == variant.Skipped) {
		made.Status, made.Reason = variant.Skipped, outOfTime
	}
	return result.Variant{
		Model: m.Name, Name: string(format), Lossy: format.Lossy(), Status: string(made.Status), Checked: made.Checked,
		Deviation: made.Difference.Deviation, Mismatches: made.Difference.Mismatches, Tolerance: made.Tolerance.Deviation, Rejected: made.Reason,
	}
}

// adopt adds a variant to the search. Its folder first gets the original's other files, so
// that what is measured is what copying it over the repository gives.
func (t *tuner) adopt(ctx context.Context, m *model, format variant.Format) error {
	dir := t.out.variants(m.Name, string(format), m.Name)
	if _, err := os.Stat(filepath.Join(dir, repository.ConfigFile)); err != nil {
		return err
	}
	if err := files.Fill(dir, m.forms[""].dir, files.Link); err != nil {
		return err
	}
	ctx, cancel := t.pace.limitLoad(ctx)
	defer cancel()
	defer t.stop()
	if err := t.launch(ctx, map[string]folder{m.Name: {dir: dir}}, true); err != nil {
		return fmt.Errorf("copied over the original, %w", err)
	}
	served, err := t.server.Model(ctx, m.Name)
	if err != nil {
		return err
	}
	f, err := t.newForm(m, dir, served)
	if err == nil {
		m.forms[string(format)], m.Variants = f, append(m.Variants, string(format))
	}
	return err
}
