package forest

import (
	"context"
	"errors"
	"fmt"
	"os"

	"neso/internal/backend"
	"neso/internal/backend/batching"
	"neso/internal/backend/forest/flat"
	"neso/internal/config"
	"neso/internal/infer"
	"neso/internal/memory"
	"neso/internal/tensor"
)

type model struct {
	name        string // quoted, for messages
	mapping     []byte
	forest      *flat.Forest
	memory      backend.Memory
	description config.Description
	unfit       func()

	answer    answer
	threshold float32
	outputs   map[string]output
}

func (b *Backend) openModel(spec backend.Spec, file *os.File) (*model, error) {
	s, err := readSettings(spec)
	if err != nil {
		return nil, err
	}
	m := &model{name: infer.Quote(spec.Name), unfit: spec.Unfit, threshold: s.threshold}
	if m.mapping, err = mapFile(file); err != nil {
		return nil, err
	}
	if m.forest, err = flat.Open(m.mapping); err == nil {
		err = m.describe(spec, s, b.opts.AllThreads())
	}
	if err != nil {
		return nil, errors.Join(err, m.Close())
	}
	s.warnOfIdleSettings(spec, m.answer == thresholded)
	for _, note := range m.forest.Notes {
		spec.Log.Warn(note)
	}
	return m, nil
}

func (m *model) describe(spec backend.Spec, s settings, threads int) error {
	f := &m.forest.Info
	var shape tensor.Shape
	m.answer, shape = chooseAnswer(f, s, findOutput(spec.Config, outputName))
	m.outputs = map[string]output{outputName: newOutput(spec.Config, outputName, shape)}
	m.description = config.Description{
		Inputs:  []config.TensorSpec{tensorSpec(inputName, tensor.Shape{int64(f.Features)})},
		Outputs: []config.TensorSpec{tensorSpec(outputName, m.outputs[outputName].declared)},
		// Instances share the mapping, and so cost next to nothing.
		DefaultInstances: threads, ComputeBound: true,
		WhyNoGPU: "forests run on the CPU only", CPUStandsIn: true,
	}
	// It takes far longer than a prediction, so auto-complete must not add it.
	if findOutput(spec.Config, shapName) == nil {
		return nil
	}
	if err := m.forest.CheckExplainable(); err != nil {
		return fmt.Errorf("the forest can have no SHAP values: %w; remove the output %s", err, shapName)
	}
	m.outputs[shapName] = newOutput(spec.Config, shapName, withoutOnes(int64(len(f.Classes)), int64(f.Width()), int64(f.Features+1)))
	m.description.Outputs = append(m.description.Outputs, tensorSpec(shapName, m.outputs[shapName].declared))
	return nil
}

func (m *model) Describe() config.Description { return m.description }

func (m *model) Memory() backend.Memory { return m.memory }

func (m *model) NewInstance(_ context.Context, spec backend.InstanceSpec) (backend.Instance, error) {
	in := &instance{model: m, predictor: m.forest.NewPredictor()}
	in.Merger = batching.NewMerger(spec.Config, in.run)
	return in, nil
}

func (m *model) Close() error { return unmap(m.mapping) }

type instance struct {
	*batching.Merger
	model     *model
	predictor *flat.Predictor
	// Reused from one batch to the next.
	scores  []float32
	results []tensor.Tensor
}

func (in *instance) Close() error { return nil }

func (in *instance) run(ctx context.Context, inputs []tensor.Tensor, names []string) ([]tensor.Tensor, error) {
	m, features := in.model, in.model.forest.Features
	input := tensor.Find(inputs, inputName)
	if input == nil || len(input.Shape) != 2 || input.Shape[1] != int64(features) {
		return nil, infer.Invalidf("model %s: input %s must have rows of %d features; send NaN for those that are missing", m.name, inputName, features)
	}
	rows, count := tensor.View[float32](input.Data), input.Shape[0]
	in.results = in.results[:0]
	for _, name := range names {
		o := m.outputs[name]
		if err := memory.Process.Check(4 * count * int64(o.size)); err != nil {
			return nil, infer.Errorf(infer.Unavailable, "model %s: output %s: %w; send fewer rows", m.name, name, err)
		}
		values, compute := make([]float32, int(count)*o.size), in.predict
		if name == shapName {
			compute = in.predictor.Explain
		}
		if err := compute(ctx, rows, values); err != nil {
			return nil, m.explain(err)
		}
		in.results = append(in.results, tensor.Tensor{Name: name, Type: tensor.FP32, Shape: withRows(count, o.sent), Data: tensor.AsBytes(values)})
	}
	return in.results, nil
}

// maxScores bounds what an instance keeps for deciding on classes.
const maxScores = 1 << 14

func (in *instance) predict(ctx context.Context, rows, answers []float32) error {
	m, f := in.model, &in.model.forest.Info
	if m.answer == scores {
		return in.predictor.Predict(ctx, rows, answers)
	}
	outputs, size := f.Outputs(), m.outputs[outputName].size
	for len(rows) > 0 {
		count := min(len(rows)/f.Features, max(maxScores/outputs, 1))
		if len(in.scores) < count*outputs {
			in.scores = make([]float32, count*outputs)
		}
		if err := in.predictor.Predict(ctx, rows[:count*f.Features], in.scores); err != nil {
			return err
		}
		m.answer.decide(f, m.threshold, in.scores[:count*outputs], answers)
		rows, answers = rows[count*f.Features:], answers[count*size:]
	}
	return nil
}

func (m *model) explain(err error) error {
	if !errors.Is(err, flat.ErrDamaged) {
		return fmt.Errorf("model %s: %w", m.name, err)
	}
	if m.unfit != nil {
		m.unfit()
	}
	return infer.Errorf(infer.Unavailable, "model %s: %w; it is being opened again, so retry", m.name, err)
}
