package onnx

import (
	"context"
	"log/slog"

	"neso/internal/backend"
	"neso/internal/backend/isolated"
	"neso/internal/backend/onnx/modelfile"
)

// Assess implements isolated.Assessor.
func (b *Backend) Assess(ctx context.Context, spec backend.Spec, snapshotDir string) (isolated.Assessment, error) {
	spec.Log = slog.New(slog.DiscardHandler) // opening the model gives the warnings
	settings, err := readSettings(spec, b.defaults)
	if err != nil {
		return isolated.Assessment{}, err
	}
	assessment := isolated.Assessment{Isolate: settings.isolate, Threads: b.opts.Budget.Threads()}
	if intra, inter := settings.pools(assessment.Threads); intra > 0 {
		assessment.Threads = intra + inter - 1
	}
	if assessment.Hazard, err = hazardOf(spec, settings, snapshotDir); err != nil {
		return assessment, err
	}
	_, err = b.runtime(ctx)
	return assessment, err
}

func hazardOf(spec backend.Spec, settings *settings, snapshotDir string) (string, error) {
	if snapshotDir != "" {
		saved := &savedModel{dir: snapshotDir}
		err := saved.readIndex()
		return saved.Hazard, err
	}
	switch file, err := findModelFile(spec); {
	case err != nil:
		return "", err
	case len(settings.session.CustomOpLibraries) > 0:
		return "it uses a library of custom operators", nil
	case file.outline == nil:
		return "the graph in an .ort file cannot be examined", nil
	default:
		return modelfile.Hazard(file.outline), nil
	}
}
