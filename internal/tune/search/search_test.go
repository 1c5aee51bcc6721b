package search

import (
	"encoding/json"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

var noisy = conditions{seed: 1, budget: 100 * time.Second, noise: 0.12}

func judge(t *testing.T, m machine, trials []Trial) Verdict {
	t.Helper()
	verdict, ok := m.Judge(trials)
	if !ok {
		t.Fatal("no verdict")
	}
	return verdict
}

func TestResumesFromStoredTrials(t *testing.T) {
	m := pipeline()
	trials, left := m.run(noisy), noisy.budget
	data, err := json.Marshal(trials)
	var stored []Trial
	if err != nil || json.Unmarshal(data, &stored) != nil {
		t.Fatalf("the trials cannot be stored: %v", err)
	}
	for i, trial := range trials {
		next, _ := m.Next(stored[:i], left)
		if diff := cmp.Diff(trial.Candidate, next); diff != "" {
			t.Fatalf("trial %d (-first +resumed):\n%s", i, diff)
		}
		left -= trial.Took
	}
	if left < -time.Second {
		t.Errorf("it ran %v over its budget", -left)
	}
}

func TestFindsMostOfTheGainInFewTrials(t *testing.T) {
	m := alone(dense, 2, 50*time.Millisecond)
	verdict := judge(t, m, m.run(conditions{budget: 15 * time.Second, noise: 0.12}))
	if gain := m.truth(verdict.Winner.Candidate).Targets["m"].Throughput / m.truth(verdict.Original.Candidate).Targets["m"].Throughput; gain < 8 {
		t.Errorf("the gain is %.1fx", gain)
	}
}

func TestStopsWhenNothingIsLeftToLearn(t *testing.T) {
	m := alone(dense, 2, 50*time.Millisecond)
	if trials := m.run(conditions{budget: time.Hour, noise: 0.03}); len(trials) > 150 {
		t.Errorf("it ran %d trials", len(trials))
	}
}

func TestKeepsTheOriginalWhenOnlyNoiseDiffers(t *testing.T) {
	// One processor is busy whatever the settings.
	m, changed := alone(cost{perRow: 5}, 1, 0), 0
	for seed := range uint64(20) {
		verdict := judge(t, m, m.run(conditions{seed: seed, budget: noisy.budget, noise: 0.12}))
		if !verdict.Winner.SameSettings(m.original()) {
			changed++
		}
	}
	if changed > 4 {
		t.Errorf("%d of 20 runs changed the configuration for nothing", changed)
	}
}

func TestNamesTheNearestToAnImpossibleBudget(t *testing.T) {
	m := alone(convolution, 8, time.Millisecond)
	m.Models[0].Original.Threads = 1
	winner := judge(t, m, m.run(noisy)).Winner
	if !slices.Equal(winner.Unmet, []string{"p99"}) || winner.Concurrency["m"] != 1 || m.truth(winner.Candidate).worstP99() > 5*time.Millisecond {
		t.Errorf("the nearest is %+v", winner)
	}
}

func TestGivesUpOnAModelThatNeverRuns(t *testing.T) {
	m := alone(dense, 2, 0, func(m *machine) { m.fails = func(Candidate) bool { return true } })
	trials := m.run(noisy)
	if _, ok := m.Judge(trials); ok || len(trials) != 3 {
		t.Errorf("verdict %v after %d trials", ok, len(trials))
	}
}

func TestFindsAStartWhenTheOriginalFails(t *testing.T) {
	m := alone(dense, 2, 0, func(m *machine) { m.fails = func(c Candidate) bool { return c.Settings["m"].Instances > 1 } })
	if verdict := judge(t, m, m.run(noisy)); verdict.Original != nil || verdict.Winner.Settings["m"].Batch < 32 {
		t.Errorf("got %+v", verdict.Winner)
	}
}

func TestWrongAnswersRuleOutBatchingForGood(t *testing.T) {
	m := alone(dense, 2, 50*time.Millisecond)
	trials := m.run(conditions{budget: 20 * time.Second})
	trials = append(trials, Trial{Candidate: judge(t, m, trials).Winner.Candidate, Differs: true})
	if winner := judge(t, m, trials).Winner; winner.Settings["m"].Batch != 0 {
		t.Errorf("%+v wins", winner.Candidate)
	}
	for next, ok := m.Next(trials, time.Hour); ok; next, ok = m.Next(trials, time.Hour) {
		if next.Settings["m"].Batch != 0 {
			t.Fatalf("it tries %+v", next)
		}
		trials = append(trials, Trial{Candidate: next, Measurement: m.truth(next)})
	}
}

func TestFrontierHasOnlyUnbeatenPoints(t *testing.T) {
	m := alone(dense, 2, 0)
	var trials []Trial
	for load, service := range []Service{{100, 5}, {90, 6}, {300, 9}, {200, 9}, {150, 7}, {300, 20}} {
		c := m.original()
		c.Concurrency["m"] = load + 1
		trials = append(trials, Trial{Candidate: c, Measurement: Measurement{Targets: map[string]Service{"m": service}}})
	}
	var got []int
	for _, pt := range judge(t, m, trials).Frontier {
		got = append(got, pt.Trials...)
	}
	if want := []int{0, 4, 2}; !slices.Equal(got, want) {
		t.Errorf("got trials %v, want %v", got, want)
	}
}
