package onnx

import (
	"context"
	"strconv"
	"time"

	"neso/internal/backend"
	"neso/internal/backend/isolated"
	"neso/internal/backend/kit"
	"neso/internal/backend/onnx/modelfile"
	"neso/internal/backend/onnx/probe"
	"neso/internal/tensor"
)

// Assess implements isolated.Assessor.
func (b *Backend) Assess(ctx context.Context, spec backend.Spec, snapshotDir string) (isolated.Assessment, error) {
	if len(b.opts.GPU.Cards(spec.Config)) > 0 {
		return b.assessOnCards(ctx, spec, snapshotDir)
	}
	settings, err := readSettings(kit.Quietly(spec), b.defaults)
	if err != nil {
		return isolated.Assessment{}, err
	}
	assessment := isolated.Assessment{Isolate: settings.isolate, Threads: b.opts.Budget.Threads(), ComputesInC: true}
	if intra, inter := settings.pools(assessment.Threads); intra > 0 {
		assessment.Threads = intra + inter - 1
	}
	if snapshotDir == "" {
		err = examine(&assessment, spec, settings)
	} else {
		saved := &savedModel{dir: snapshotDir}
		err = saved.readIndex()
		assessment.Hazard = saved.Hazard
	}
	if err != nil {
		return assessment, err
	}
	_, err = b.runtime(ctx)
	return assessment, err
}

func examine(a *isolated.Assessment, spec backend.Spec, settings *settings) error {
	file, err := findModelFile(spec)
	switch {
	case err != nil:
	case len(settings.session.CustomOpLibraries) > 0:
		a.Hazard = "it uses a library of custom operators"
	case file.outline == nil:
		a.Hazard = "the graph in an .ort file cannot be examined"
	default:
		a.Hazard = modelfile.Hazard(file.outline)
		if likeness := modelfile.Likeness(file.outline); likeness != "" {
			a.Likeness = likeness + strconv.Itoa(int(settings.session.Optimization))
		}
		a.Untried, err = file.size()
	}
	return err
}

// trialRuns bounds a trial's runs together. A model may loop for ever on made-up inputs.
const trialRuns = 250 * time.Millisecond

// Try implements isolated.Trier. It runs the model too, as the runtime leaves some
// attributes unchecked until a kernel uses them.
func (b *Backend) Try(ctx context.Context, spec backend.Spec) error {
	opened, err := b.Open(ctx, spec)
	if err != nil {
		return err
	}
	m := opened.(*model)
	defer m.Close()
	runner, err := m.env.NewRunner(nil)
	if err != nil {
		return err
	}
	defer runner.Close()
	var outputs []string
	for _, output := range m.description.Outputs {
		outputs = append(outputs, output.Name)
	}
	ctx, cancel := context.WithTimeout(ctx, trialRuns)
	defer cancel()
	// Only a crash counts.
	_, _ = probe.Record(m.description.Inputs, spec, func(inputs []tensor.Tensor) ([]tensor.Tensor, error) {
		if ctx.Err() != nil || m.fatallyEmpty(inputs) != nil {
			return nil, context.Canceled
		}
		return runner.Run(ctx, m.current.session, inputs, outputs)
	})
	return nil
}
