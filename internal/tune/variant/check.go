package variant

import (
	"context"
	"fmt"
	"slices"

	"neso/internal/tensor"
	"neso/internal/tensor/agree"
)

// A reference is what the original answers.
type reference struct {
	// requests are the samples, and then the batches that mix them.
	requests, answers [][]tensor.Tensor
}

func (m *Maker) askOriginal(ctx context.Context) error {
	if m.reference != nil {
		return nil
	}
	samples := m.original.Samples
	requests := slices.Concat(samples, mixedBatches(m.original.Config, samples))
	answers, err := m.opts.Ask(ctx, m.original.Dir, requests)
	if err != nil && len(requests) > len(samples) && m.original.Config.GetMaxBatchSize() == 0 {
		// Its first dimension only looked like rows.
		requests = samples
		answers, err = m.opts.Ask(ctx, m.original.Dir, requests)
	}
	if err != nil {
		return fmt.Errorf("the original does not answer the samples: %w", err)
	}
	if agree.Compare(answers, answers).Compared == 0 {
		return skipped("the original's outputs for the samples are empty or NaN, so they show nothing; give real inputs with --input-data")
	}
	m.reference = &reference{requests, answers}
	return nil
}

// check serves the model in dir, and fills in the verdict.
func (m *Maker) check(ctx context.Context, v *Variant, dir string) error {
	want := m.reference.answers
	got, err := m.opts.Ask(ctx, dir, m.reference.requests)
	if err != nil {
		return fmt.Errorf("it cannot be served: %w", err)
	}
	v.Checked, v.Difference = m.describeChecks(v.Format), agree.Compare(want, got)
	if err = v.Difference.Check(v.Tolerance); err == nil {
		v.Status = Kept
		return nil
	}
	v.Status, v.Reason = Rejected, err.Error()
	alone := len(m.original.Samples)
	if len(got) == len(want) && agree.Compare(want[:alone], got[:alone]).Check(v.Tolerance) == nil {
		v.Reason = "it passes alone but not in mixed batches, where " + v.Reason
	}
	return nil
}

func (m *Maker) describeChecks(format Format) string {
	count := len(m.original.Samples)
	text := fmt.Sprintf("generated samples (%d)", count)
	if m.original.OwnSamples {
		text = fmt.Sprintf("your samples (%d)", count)
	}
	if len(m.reference.requests) > count {
		text += ", alone and in mixed batches"
	}
	switch unseen := count - len(calibration(m.original.Samples)); {
	case format != INT8:
		return text
	case unseen == 0:
		return fmt.Sprintf("%s; it was calibrated on the same ones, as there are fewer than %d", text, fewestToHoldOut)
	default:
		return fmt.Sprintf("%s; %d of them were left out of its calibration", text, unseen)
	}
}
