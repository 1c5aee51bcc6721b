package tune

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"slices"

	"github.com/prometheus/procfs"

	"neso/internal/cpu"
	"neso/internal/gpu"
	"neso/internal/memory"
	"neso/internal/repository"
	"neso/internal/tune/result"
)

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
