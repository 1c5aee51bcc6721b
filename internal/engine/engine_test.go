package engine

import (
	"context"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"neso/internal/infer"
	"neso/internal/tensor"
)

// onFakeTime runs a test in which pauses are exact and cost nothing.
func onFakeTime(t *testing.T, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) { test(newFixture(t)) })
}

func TestRequestsReachTheVersionThatTheyName(t *testing.T) {
	onFakeTime(t, func(f *fixture) {
		f.model("m", "version_policy { latest { num_versions: 2 } }", "one", "two", "three")
		f.start()

		latest := f.request("m", infer.Latest, 0)
		f.equal(f.answer(latest), "three")
		f.equal(latest.Version, int64(3))
		f.equal(f.answer(f.request("m", 2, 0)), "two")
		f.contains(f.answer(f.request("m", 1, 0)), "Request for unknown model: 'm' version 1 is not found")
		f.contains(f.ask("other"), "Request for unknown model: 'other' is not found")

		metadata, err := f.ModelMetadata("m", infer.Latest)
		f.must(err)
		f.contains(metadata.GetVersions(), "[2 3]")
		f.contains(metadata.GetInputs()[0].GetShape(), "[-1 1]")
	})
}

func TestAFailedVersionKeepsItsModelDownAndSparesTheOthers(t *testing.T) {
	onFakeTime(t, func(f *fixture) {
		f.model("bad", "version_policy { all {} }", "fine", "broken")
		f.opts.Models.LoadRetries = 1
		f.start()
		f.equal(f.backend.take(), "open fine, open broken, open broken, close fine")
		f.equal(f.index(), "bad 2 UNAVAILABLE the script is broken")
		f.equal(f.Ready(), false)
		ready, err := f.ModelReady("bad", infer.Latest)
		f.must(err)
		f.equal(ready, false)

		f.model("good", "", "good")
		f.contains(f.index(), "; good")
		f.opts.StrictReadiness = false
		f.start()
		f.equal(f.Ready(), true)
		f.equal(f.ask("good"), "good")
	})
}

func TestANameInTwoRepositoriesLoadsFromNeither(t *testing.T) {
	onFakeTime(t, func(f *fixture) {
		f.model("m", "", "first")
		f.root = f.t.TempDir()
		f.model("m", "", "second")
		f.opts.Models.Repositories = append(f.opts.Models.Repositories, f.root)
		f.start()
		f.contains(f.index(), "m UNAVAILABLE model appears in two or more repositories")
		f.equal(f.backend.take(), "")
	})
}

func TestEveryInstanceIsWarmedWithoutBeingCounted(t *testing.T) {
	onFakeTime(t, func(f *fixture) {
		f.model("m", `instance_group { name: "g" count: 2 } model_warmup {
			name: "w" batch_size: 3 count: 2 inputs { key: "pause" value { data_type: TYPE_INT64 dims: 1 zero_data: true } } }`, "one")
		f.start()
		f.equal(f.backend.take(), "open one, warm g_0 with 3, warm g_0 with 3, warm g_1 with 3, warm g_1 with 3")
		stats, err := f.Statistics("m", infer.Latest)
		f.must(err)
		f.equal(stats.GetModelStats()[0].GetInferenceCount(), uint64(0))
	})
}

func TestRandomWarmUpFloatsAreOrdinary(t *testing.T) {
	input := tensor.Tensor{Type: tensor.FP16, Data: make([]byte, 4096)}
	randomize(&input)
	low, high := float32(math.Inf(1)), float32(0)
	for _, half := range tensor.View[uint16](input.Data) {
		low, high = min(low, tensor.FromFP16(half)), max(high, tensor.FromFP16(half))
	}
	if !(0.5 <= low && low < high && high < 1) {
		t.Errorf("the values span %v to %v", low, high)
	}
}

func TestStatisticsCountAnswersButNotMistakes(t *testing.T) {
	onFakeTime(t, func(f *fixture) {
		f.model("m", "", "one")
		f.start()
		f.equal(<-f.askSlowly("m", time.Second), "one")
		mistake := f.request("m", 1, 0)
		mistake.Inputs[0].Type = tensor.FP64
		f.contains(f.answer(mistake), "expects 'INT64'")

		all, err := f.Statistics("", infer.Latest)
		f.must(err)
		stats := all.GetModelStats()[0].GetInferenceStats()
		f.equal(stats.GetSuccess().GetCount(), uint64(1))
		f.equal(time.Duration(stats.GetSuccess().GetNs()), time.Second)
		f.equal(stats.GetFail().GetCount(), uint64(0))
	})
}

func TestDrainFinishesAcceptedWorkBeforeUnloading(t *testing.T) {
	onFakeTime(t, func(f *fixture) {
		f.model("m", "dynamic_batching { max_queue_delay_microseconds: 3600000000 }", "one")
		f.start()
		f.backend.take()
		began := time.Now()
		answer := f.askSlowly("m", 5*time.Second)
		synctest.Wait()

		f.BeginDrain()
		f.equal(f.Ready(), false)
		f.equal(f.ask("m"), "one")

		short, cancel := context.WithTimeout(f.t.Context(), time.Second)
		defer cancel()
		f.contains(f.Close(short), "still running")
		f.contains(f.ask("m"), "Server exiting")
		f.equal(f.backend.take(), "")

		f.equal(<-answer, "one")
		f.equal(time.Since(began), 5*time.Second)
		time.Sleep(time.Second)
		f.equal(f.backend.take(), "close one")
	})
}
