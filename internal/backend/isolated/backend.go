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
	"neso/internal/worker"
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
	// Always keeps the model in a worker, whatever that parameter says.
	Always bool
	// Threads is how many the model would like to compute on.
	Threads int
	// SharesThreads grants them without taking them from the budget. It is for a model
	// that would be slow for as long as it is loaded if it got fewer.
	SharesThreads bool
	// ComputesInC says that an instance spends a batch in one long call to its runtime.
	ComputesInC bool
	// KeepsSequences says that an instance may hold state, which goes with its process.
	KeepsSequences bool
	// Untried is the size of files that no process has opened yet, if the backend is a Trier.
	Untried int64
	// Likeness, if set, is the same for models that a trial could not tell apart.
	Likeness string

	// provisional has a model in a worker opened anew once it has a snapshot.
	provisional bool
}

// Options configure the wrapper.
type Options struct {
	// Command is the arguments, from the name on, that make this program call Work.
	Command []string
	// Setup reaches Work's callback as JSON.
	Setup any
	// Env is NAME=VALUE for each variable that a worker gets, unless the server has its own.
	Env []string
	// Budget is the server's. A worker cannot use its shared pool, and so reserves threads.
	Budget *cpu.Budget
	// Methods are further calls that a worker may make, if its backend is Linked.
	Methods worker.Methods
	// Library, if set, is a file that each of a model's workers loads, and so must find unchanged.
	Library string
}

// Start opens a model in a worker, for a backend that exists only there.
func Start(ctx context.Context, opts Options, spec backend.Spec, assessment Assessment) (backend.Model, error) {
	assessment.Always = true
	assessment.isolates(spec) // for its warning
	return startModel(ctx, opts, spec, origin{}, assessment)
}

// Wrap returns b with isolation. The result is a backend.Snapshotter or Converter if
// b is: its caller finds and holds the snapshot, and a worker only opens the folder.
func Wrap(b Assessor, opts Options) backend.Backend {
	w := &wrapper{Assessor: b, opts: opts, trials: trials{opts: opts}}
	switch saver := b.(type) {
	case backend.Converter:
		return &converter{snapshotter{w, saver}}
	case backend.Snapshotter:
		return &snapshotter{w, saver}
	default:
		return w
	}
}

type wrapper struct {
	Assessor
	opts   Options
	warned warnings
	trials trials
}

func (w *wrapper) Open(ctx context.Context, spec backend.Spec) (backend.Model, error) {
	return w.place(ctx, spec, origin{})
}

func (w *wrapper) place(ctx context.Context, spec backend.Spec, from origin) (backend.Model, error) {
	assessment, err := w.Assess(ctx, spec, from.SnapshotDir)
	if err != nil {
		return nil, err
	}
	if assessment.Always {
		// Its wakes, and its move to a snapshot, would each repeat the warnings of the load.
		spec.Log = w.warned.once(spec)
	}
	if assessment.Untried > 0 && assessment.Hazard == "" && assessment.chosen(spec) == nil {
		if assessment.Untried > maxTried {
			// It gets the threads that it will have in the server.
			assessment.Hazard, assessment.SharesThreads = "a large file stays there until it has a snapshot", true
			assessment.provisional = true
		} else if assessment.Hazard, err = w.trials.run(ctx, spec, assessment.Likeness); err != nil {
			return nil, err
		}
	}
	if assessment.isolates(spec) {
		return startModel(ctx, w.opts, spec, from, assessment)
	}
	return from.open(ctx, w.Assessor, spec)
}

// chosen is the user's neso.isolate, if there is one.
func (a Assessment) chosen(spec backend.Spec) *bool {
	return cmp.Or(config.OwnSettings(spec.Config).Isolate, a.Isolate)
}

// isolates decides, and warns of a setting that is unsafe or has no effect.
func (a Assessment) isolates(spec backend.Spec) bool {
	switch chosen := a.chosen(spec); {
	case chosen == nil:
		return a.Always || a.Hazard != ""
	case *chosen:
		return true
	case a.Always:
		spec.Log.Warn("neso.isolate is false, but this backend always runs in a worker; remove that parameter")
		return true
	case a.Hazard != "":
		spec.Log.Warn("this model can end the server, as neso.isolate keeps it out of a worker; remove that parameter", "hazard", a.Hazard)
	}
	return false
}

// An origin says which of a backend's ways opens a model. The zero value is Open.
type origin struct {
	SnapshotDir string
	Converted   bool
}

func (o origin) open(ctx context.Context, b backend.Backend, spec backend.Spec) (backend.Model, error) {
	switch {
	case o.SnapshotDir != "":
		return b.(backend.Snapshotter).OpenSnapshot(ctx, spec, o.SnapshotDir)
	case o.Converted:
		return b.(backend.Converter).OpenConverted(ctx, spec)
	default:
		return b.Open(ctx, spec)
	}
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
	return s.place(ctx, spec, origin{SnapshotDir: dir})
}

type converter struct{ snapshotter }

// OpenConverted converts in the worker, and so again if that is restarted.
func (c *converter) OpenConverted(ctx context.Context, spec backend.Spec) (backend.Model, error) {
	return c.place(ctx, spec, origin{Converted: true})
}
