// Package isolated runs the models of an in-process backend in workers, when they
// could crash the process or their configuration asks for it. One worker holds a
// model and all of its instances, so that they share the weights.
package isolated

import (
	"cmp"
	"context"

	"neso/internal/backend"
	"neso/internal/config"
	"neso/internal/cpu"
	"neso/internal/snapshot"
)

// An Assessor is a backend that can tell where a model belongs.
type Assessor interface {
	backend.Backend
	// Assess reads neither weights nor anything that could crash. snapshotDir is
	// empty unless the model is about to be opened from there. It also sees to the
	// runtime, which a worker does not install.
	Assess(ctx context.Context, spec backend.Spec, snapshotDir string) (Assessment, error)
}

// An Assessment is what placing a model depends on.
type Assessment struct {
	// Hazard says how the model could end its process, or is empty.
	Hazard string
	// Isolate, if set, is the backend's default for the parameter neso.isolate.
	Isolate *bool
	// Threads is how many the model would like to compute on.
	Threads int
}

// Options configure the wrapper.
type Options struct {
	// Command is the arguments, from the name on, that make this program call Work.
	Command []string
	// Setup reaches Work's callback as JSON.
	Setup any
	// Budget is the server's. A worker cannot use its shared pool, and so reserves threads.
	Budget *cpu.Budget
}

// Wrap returns b with isolation. The result is a backend.Snapshotter if b is: its
// caller finds and holds the snapshot, and a worker only opens the folder.
func Wrap(b Assessor, opts Options) backend.Backend {
	w := &wrapper{b, opts}
	if saver, ok := b.(backend.Snapshotter); ok {
		return &snapshotter{w, saver}
	}
	return w
}

type wrapper struct {
	Assessor
	opts Options
}

func (w *wrapper) Open(ctx context.Context, spec backend.Spec) (backend.Model, error) {
	return w.place(ctx, spec, "")
}

func (w *wrapper) place(ctx context.Context, spec backend.Spec, snapshotDir string) (backend.Model, error) {
	assessment, err := w.Assess(ctx, spec, snapshotDir)
	if err != nil {
		return nil, err
	}
	isolate := assessment.Hazard != ""
	if chosen := cmp.Or(config.OwnSettings(spec.Config).Isolate, assessment.Isolate); chosen != nil {
		if isolate && !*chosen {
			spec.Log.Warn("this model can end the server, as neso.isolate keeps it out of a worker; remove that parameter", "hazard", assessment.Hazard)
		}
		isolate = *chosen
	}
	if isolate {
		return startModel(ctx, w.opts, spec, snapshotDir, assessment)
	}
	return openHere(ctx, w.Assessor, spec, snapshotDir)
}

func openHere(ctx context.Context, b backend.Backend, spec backend.Spec, snapshotDir string) (backend.Model, error) {
	if snapshotDir != "" {
		return b.(backend.Snapshotter).OpenSnapshot(ctx, spec, snapshotDir)
	}
	return b.Open(ctx, spec)
}

type snapshotter struct {
	*wrapper
	saver backend.Snapshotter
}

func (s *snapshotter) Recipe(ctx context.Context, spec backend.Spec) (snapshot.Recipe, error) {
	return s.saver.Recipe(ctx, spec)
}

// BuildSnapshot is in a child process already.
func (s *snapshotter) BuildSnapshot(ctx context.Context, spec backend.Spec, dir string) error {
	return s.saver.BuildSnapshot(ctx, spec, dir)
}

func (s *snapshotter) OpenSnapshot(ctx context.Context, spec backend.Spec, dir string) (backend.Model, error) {
	return s.place(ctx, spec, dir)
}
