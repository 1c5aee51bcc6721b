// Package example is the smallest whole backend, to read and to copy. It is not in the
// binary: its test adds the one line that wires it in.
//
// A model is a JSON file with a "factor", and returns SUM = factor * (A + B) and
// DIFFERENCE = factor * (A - B).
package example

import (
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"

	"neso/internal/backend"
	"neso/internal/backend/isolated"
	"neso/internal/backend/kit"
	"neso/internal/repository"
)

// Definition wires the backend in. One that opens a library pins it here, as Runtime.
var Definition = kit.Definition{
	Name: "example",
	File: "model.scale",
	New:  func(opts kit.Options) isolated.Assessor { return New(opts) },
}

// maxFileSize bounds a model's file, and so its memory.
const maxFileSize = 4096

// Backend implements isolated.Assessor.
type Backend struct{}

// New returns the backend, which has no settings.
func New(opts kit.Options) *Backend {
	opts.CheckSettings(func(string) string { return "the example backend has none" })
	return &Backend{}
}

// Assess names no hazard, so a model runs in the server unless it sets neso.isolate.
func (*Backend) Assess(context.Context, backend.Spec, string) (isolated.Assessment, error) {
	return isolated.Assessment{Threads: 1}, nil
}

// Size implements backend.Backend.
func (*Backend) Size(backend.Spec) (int64, error) { return maxFileSize, nil }

// Open implements backend.Backend.
func (*Backend) Open(_ context.Context, spec backend.Spec) (backend.Model, error) {
	for key := range kit.Parameters(spec, nil) {
		kit.WarnIdle(spec.Log, key, "the example backend has none")
	}
	path := filepath.Join(spec.VersionDir, spec.Config.GetDefaultModelFilename())
	content, err := repository.ReadFile(path, maxFileSize)
	if err != nil {
		return nil, err
	}
	m := &model{name: spec.Name, Factor: 1}
	if err := json.Unmarshal(content, m); err != nil {
		return nil, fmt.Errorf(`%s: %w; write a file such as {"factor": 2}`, path, err)
	}
	return m, nil
}
