// Package tune finds the best configuration for some models on this machine, by serving
// a copy of them and measuring it.
package tune

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"neso/internal/gpu"
	"neso/internal/perf/inputs"
	"neso/internal/perf/kserve"
	"neso/internal/runtimes"
	"neso/internal/tune/result"
	"neso/internal/tune/search"
	"neso/internal/tune/trial"
	"neso/internal/tune/variant"
)

// Options are what the user asks for.
type Options struct {
	Repository, Output string
	Models             []string
	Goal               result.Goal
	MaxConcurrency     int
	// Threads is the servers' budget. Zero is the CPU limit.
	Threads  int
	Protocol kserve.Protocol
	Inputs   inputs.Options
	// InputData replaces Inputs.Data for the models that it names.
	InputData map[string][]string
	// Formats are those to try. FormatsNamed says that the user listed them.
	Formats      []variant.Format
	FormatsNamed bool
	// Variants has the tolerances, of which Exact holds for a change of config too. Run sets Ask and Install.
	// With a TimeLimit, making formats does not count against the time budget.
	Variants variant.Options
	Runtimes *runtimes.Finder
	// Launcher starts the servers. Run gives it a snapshot store.
	Launcher trial.Launcher
	Version  string
	// Say is given a line for each step. It may hold users' text.
	Say func(line string)
}

// ErrInterrupted comes with a record that the same options will resume from.
var ErrInterrupted = errors.New("interrupted")

// A tuner is one run.
type tuner struct {
	Options
	out    *output
	copy   *workingCopy
	power  *trial.PowerMeter
	record *result.Run
	// began is earlier than this process by what the run had spent before it was resumed.
	began time.Time

	targets []*target
	models  []*model
	pace    pace

	// server is the one that runs, if any, with the settings in serving.
	server  *trial.Server
	serving map[string]search.Settings
}

// Run tunes the models, and leaves the result in the output folder. The record is nil
// if it failed before there was anything to keep.
func Run(ctx context.Context, opts Options) (*result.Run, error) {
	t := &tuner{Options: opts, began: time.Now(), power: trial.NewPowerMeter(os.DirFS("/"), gpu.Energy)}
	if (t.Goal.Objective == result.Power || t.Goal.PowerBudgetWatts > 0) && t.power.Source() == "" {
		return nil, errors.New("power cannot be measured here: that takes an NVIDIA card, or permission to read /sys/class/powercap/intel-rapl:*/energy_uj; choose another objective or budget")
	}
	var err error
	if t.copy, err = planCopy(t.Repository, t.Models); err != nil {
		return nil, err
	}
	if t.out, err = openOutput(t.Output, t.Repository); err != nil {
		return nil, err
	}
	defer t.out.close()
	t.copy.dir, t.Launcher.Snapshots = t.out.work("copy"), t.out.work("snapshots")
	t.record = &result.Run{
		Version: result.Version, Neso: t.Version, Started: t.began, Repository: t.Repository, Models: t.Models,
		Goal: t.Goal, Machine: t.machine(), Outcome: result.Unfinished, Trials: []result.Trial{},
	}

	err = t.run(ctx)
	t.stop()
	if err != nil && ctx.Err() != nil {
		err = ErrInterrupted
	}
	if t.record.Fingerprint == "" {
		return nil, err
	}
	if err != nil {
		t.record.Outcome, t.record.Original, t.record.Winner, t.record.Rejected, t.record.Changes = result.Unfinished, nil, nil, nil, nil
		t.record.Summary = fmt.Sprintf("The run stopped after %s: %v.", result.Counted(len(t.record.Trials), "trial"), err)
		if errors.Is(err, ErrInterrupted) {
			t.record.Summary += " The same command resumes it."
		}
	}
	return t.record, errors.Join(err, t.save())
}

func (t *tuner) run(ctx context.Context) error {
	if err := t.learnOriginal(ctx); err != nil {
		return err
	}
	if err := t.resume(); err != nil {
		return err
	}
	// The original's first trials need no start while its server is still up.
	if len(t.record.Trials) == 0 {
		if err := t.search(ctx, func(c search.Candidate) bool { return maps.Equal(c.Settings, t.originalSettings()) }); err != nil {
			return err
		}
	}
	if err := t.makeVariants(ctx); err != nil {
		return err
	}
	if err := t.checkBatching(ctx); err != nil {
		return err
	}
	if err := t.search(ctx, func(search.Candidate) bool { return true }); err != nil {
		return err
	}
	verdict, err := t.judge()
	if err != nil {
		return err
	}
	if err := t.confirm(ctx, verdict); err != nil {
		return err
	}
	t.stop()
	return t.deliver()
}

func (t *tuner) save() error {
	t.record.Seconds = time.Since(t.began).Seconds()
	return t.out.save(t.record)
}

// left is what remains of the time budget.
func (t *tuner) left() time.Duration {
	return seconds(t.Goal.TimeBudgetSeconds+t.record.ExtraSeconds) - time.Since(t.began)
}

// excuse keeps the time since a moment from counting against the budget.
func (t *tuner) excuse(since time.Time) { t.record.ExtraSeconds += time.Since(since).Seconds() }

func (t *tuner) sayf(format string, args ...any) {
	elapsed := time.Since(t.began) / time.Second
	t.Say(fmt.Sprintf("%d:%02d  ", elapsed/60, elapsed%60) + fmt.Sprintf(format, args...))
}

func (t *tuner) notef(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(t.record.Notes, note) {
		t.record.Notes = append(t.record.Notes, note)
	}
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }
