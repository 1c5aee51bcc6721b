// Package tune finds the best configuration for some models on this machine, by serving
// a copy of them and measuring it.
package tune

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/prometheus/procfs"

	"neso/internal/cpu"
	"neso/internal/gpu"
	"neso/internal/memory"
	"neso/internal/perf/inputs"
	"neso/internal/perf/kserve"
	"neso/internal/repository"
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

// resume takes over the trials of an unfinished run of the same task, and otherwise
// clears the output folder.
func (t *tuner) resume() error {
	fingerprint, earlier := t.fingerprint(), t.out.earlier
	switch {
	case earlier == nil || earlier.Outcome != result.Unfinished:
	case earlier.Fingerprint != fingerprint:
		t.sayf("starting afresh: the models, inputs, options or machine differ from those of the unfinished run")
	case slices.ContainsFunc(earlier.Trials, t.isDamaged):
		t.sayf("starting afresh: the trials in %s are damaged", RecordFile)
	default:
		t.record.Started, t.record.Variants, t.record.ExtraSeconds = earlier.Started, earlier.Variants, earlier.ExtraSeconds
		t.record.Trials = append(t.record.Trials, earlier.Trials...)
		t.began = t.began.Add(-seconds(earlier.Seconds))
		t.sayf("resuming after %s", result.Counted(len(earlier.Trials), "trial"))
	}
	if err := os.RemoveAll(t.out.models()); err != nil {
		return err
	}
	if earlier != nil && t.record.Variants == nil {
		for _, v := range earlier.Variants {
			if repository.CheckName(v.Model) == nil {
				_ = os.RemoveAll(t.out.variants(v.Model)) // what stays is replaced or never read
			}
		}
	}
	t.record.Fingerprint = fingerprint
	return t.save()
}

// fingerprint covers all that a trial's result depends on. The time budget may change.
func (t *tuner) fingerprint() string {
	goal := t.Goal
	goal.TimeBudgetSeconds = 0
	hash := sha256.New()
	_ = json.NewEncoder(hash).Encode([]any{ // these all encode
		t.Version, t.record.Machine, goal, t.Models, t.MaxConcurrency, t.Protocol, t.Formats, t.Variants.Exact, t.Variants.Lossy,
		t.Launcher.Flags, t.Launcher.ServeFlags, t.copy.stamps,
	})
	for _, target := range t.targets {
		for _, request := range target.inputs.Requests() {
			for _, input := range request.Inputs {
				fmt.Fprintf(hash, "%q %v %d:", input.Name, input.Shape, len(input.Data))
				hash.Write(input.Data)
			}
		}
	}
	return fmt.Sprintf("%x", hash.Sum(nil))
}

func (t *tuner) machine() result.Machine {
	m := result.Machine{Threads: t.Threads, MemoryBytes: memory.Read(os.DirFS("/")).Total, PowerSource: t.power.Source()}
	if m.Threads == 0 {
		m.Threads = cpu.Limit()
	}
	if proc, err := procfs.NewDefaultFS(); err == nil {
		if processors, _ := proc.CPUInfo(); len(processors) > 0 {
			m.CPU = processors[0].ModelName
		}
	}
	cards, _ := gpu.Devices() // the error says why there is none
	for _, card := range cards {
		m.GPUs = append(m.GPUs, card.Name)
	}
	return m
}

// deliver writes the models with the winner's settings, or as they are if there is none.
func (t *tuner) deliver() error {
	staging := t.out.work("models")
	changed, err := t.copy.deliver(staging)
	if err != nil {
		return err
	}
	if changed {
		t.notef("The repository changed during the run. The output has the models as they were when it began.")
	}
	if t.record.Winner != nil {
		settings := candidateOf(t.record.Winner).Settings
		for _, m := range t.models {
			if err := t.deliverModel(m, settings[m.Name], filepath.Join(staging, m.Name)); err != nil {
				return err
			}
		}
	}
	// The record goes first, so that the folder is never there without its stamp.
	t.record.OutputStamp = stampOf(staging)
	if err := t.save(); err != nil {
		return err
	}
	return os.Rename(staging, t.out.models())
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
