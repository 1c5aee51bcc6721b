package backend

import (
	"context"
	"errors"

	"neso/internal/snapshot"
)

// A Snapshotter is a backend that can do the slow part of a load once, and keep
// the result as files that later loads map. It decides what goes in them; the
// store owns their keys, commits and lifetime.
type Snapshotter interface {
	Backend
	// Recipe says what a snapshot of the model depends on, without reading its
	// weights. An error says why the model cannot have one.
	Recipe(ctx context.Context, spec Spec) (snapshot.Recipe, error)
	// BuildSnapshot writes files into an empty folder, which is renamed afterwards,
	// and checks that they answer as a plain load does. It runs in a child process.
	// An error with the code infer.Unsupported says that trying again is useless.
	BuildSnapshot(ctx context.Context, spec Spec, dir string) error
	// OpenSnapshot is Open from those files, which the store leaves in place and
	// unchanged until the model is closed. For others' doing, see Spec.SnapshotIntact.
	OpenSnapshot(ctx context.Context, spec Spec, dir string) (Model, error)
}

// A Converter is a Snapshotter with models that it cannot run as they are. For one of
// those Open fails with ErrNeedsSnapshot, and the load waits for BuildSnapshot.
// Its builds stream, and so need little memory.
type Converter interface {
	Snapshotter
	// OpenConverted is the way for such a model when the store cannot be used: it builds
	// the files in a temporary place, which lasts as long as the model.
	OpenConverted(ctx context.Context, spec Spec) (Model, error)
}

// ErrNeedsSnapshot is explained at Converter.
var ErrNeedsSnapshot = errors.New("it must be converted before it can run")
