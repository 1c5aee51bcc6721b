package engine

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"neso/internal/infer"
)

// both writes the ensemble "e", which calls two models side by side.
func (f *fixture) both(first, second string) {
	step := func(model, output string) string {
		return fmt.Sprintf(`step { model_name: %q model_version: -1 input_map { key: "pause" value: "pause" } output_map { key: "script" value: %q } }`, model, output)
	}
	_, tensors, _ := strings.Cut(fakeConfig, "\n")
	f.write("e/config.pbtxt", `max_batch_size: 4 output { name: "other" data_type: TYPE_STRING dims: 1 }`+tensors+
		"ensemble_scheduling {"+step(first, "script")+step(second, "other")+"}")
	f.write("e/1/empty", "")
}

func TestAnEnsemblesSequenceDoesNotWaitForItsOwnMemory(t *testing.T) {
	onFakeTime(t, func(f *fixture) {
		f.model("stateful", "sequence_batching { max_sequence_idle_microseconds: 60000000 }", "stateful 8")
		f.both("stateful", "plain")
		f.startOnDemand(10, "plain 8")
		for _, sequence := range []infer.Sequence{{ID: "s", Start: true}, {ID: "s"}, {ID: "s", End: true}} {
			r, began := f.request("e", infer.Latest, 0), time.Now()
			r.Sequence = sequence
			_, err := f.Infer(r)
			f.must(err)
			f.equal(time.Since(began) < time.Second, true)
			time.Sleep(5 * time.Second) // for the sweep to take the excess back
		}
	})
}

func TestAnEnsembleStaysAsItWasIfAMemberNoLongerFits(t *testing.T) {
	onFakeTime(t, func(f *fixture) {
		f.model("a", "", "a")
		f.model("b", "", "b")
		f.both("a", "b")
		f.startExplicit("e")
		decoupled := func() bool {
			f.events()
			cfg, err := f.ModelConfig("e", infer.Latest)
			f.must(err)
			return cfg.GetModelTransactionPolicy().GetDecoupled()
		}
		// Its outputs would come from a stream and from none.
		f.model("a", "model_transaction_policy { decoupled: true }")
		f.must(f.load("a"))
		f.equal(decoupled(), false)
		f.equal(f.index(), "a 1 READY; b 1 READY; e 1 READY")
	})
}

func TestFollowingAMemberKeepsTheEnsemblesOwnFailure(t *testing.T) {
	onFakeTime(t, func(f *fixture) {
		f.model("a", "", "a")
		f.both("a", "a")
		f.startExplicit("e")
		f.both("a", "nowhere")
		f.contains(f.load("e"), "nowhere")
		before := f.index()
		f.contains(before, "nowhere")

		f.model("a", `input { name: "extra" data_type: TYPE_INT64 dims: 1 optional: true }`)
		f.must(f.load("a"))
		f.equal(f.index(), before)
		f.equal(f.ask("e"), "a")
	})
}
