package engine

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"neso/internal/cache"
	"neso/internal/infer"
)

const cached = " response_cache { enable: true } "

func onFakeTimeWithCache(t *testing.T, test func(*fixture)) {
	onFakeTime(t, func(f *fixture) {
		f.opts.Models.Cache = cache.New(cache.Options{LocalSize: 1 << 20})
		f.opts.Models.Config.ResponseCache = true
		test(f)
	})
}

// cachedEnsemble writes "e", whose first output is the second model's script.
func (f *fixture) cachedEnsemble(first, second string) {
	f.both(first, second)
	config, err := os.ReadFile(filepath.Join(f.root, "e/config.pbtxt"))
	f.must(err)
	f.write("e/config.pbtxt", string(config)+cached)
}

func (f *fixture) cacheCounts(model string) string {
	f.t.Helper()
	all, err := f.Statistics(model, infer.Latest)
	f.must(err)
	stats := all.GetModelStats()[0]
	times := stats.GetInferenceStats()
	return fmt.Sprintf("%d hits, %d misses, %d executions", times.GetCacheHit().GetCount(), times.GetCacheMiss().GetCount(), stats.GetExecutionCount())
}

func TestAHitIsASuccessThatComputesNothing(t *testing.T) {
	onFakeTimeWithCache(t, func(f *fixture) {
		f.model("m", cached, "one")
		f.model("plain", "", "plain")
		f.start()
		r, began := f.request("m", infer.Latest, time.Second), time.Now()
		f.equal(f.answer(r), "one")
		f.equal(f.answer(r), "one")
		f.equal(time.Since(began), time.Second)
		f.equal(f.cacheCounts("m"), "1 hits, 1 misses, 1 executions")

		all, err := f.Statistics("m", 1)
		f.must(err)
		stats := all.GetModelStats()[0]
		f.equal(stats.GetInferenceCount(), uint64(1))
		f.equal(stats.GetInferenceStats().GetSuccess().GetCount(), uint64(2))
		f.equal(stats.GetInferenceStats().GetComputeInfer().GetCount(), uint64(1))

		r.Model = "plain" // a reused request brings no outcome along
		f.equal(f.answer(r), "plain")
		f.equal(f.cacheCounts("plain"), "0 hits, 0 misses, 1 executions")
	})
}

func TestAReloadedModelOrMemberGivesNoOldAnswer(t *testing.T) {
	onFakeTimeWithCache(t, func(f *fixture) {
		f.model("a", "", "one")
		f.model("b", cached, "one")
		f.cachedEnsemble("b", "a")
		f.startExplicit("e")
		f.equal(f.ask("e")+f.ask("e")+f.ask("b"), "oneoneone")
		f.equal(f.cacheCounts("e"), "1 hits, 1 misses, 1 executions")

		f.write("a/1/script", "two")
		f.must(f.load("a"))
		f.equal(f.ask("e"), "two")
		f.write("a/2/script", "three")
		f.must(f.load("a"))
		f.equal(f.ask("e"), "three")
		f.contains(f.cacheCounts("b"), "2 hits")

		f.write("b/1/script", "two")
		f.must(f.load("b"))
		f.equal(f.ask("b"), "two")
		f.must(f.Unload(f.t.Context(), "a", false))
		f.contains(f.ask("e"), "has no available versions")
	})
}

func TestAnEnsembleHitWakesNoMemberButSeesItsFiles(t *testing.T) {
	onFakeTimeWithCache(t, func(f *fixture) {
		f.cachedEnsemble("a", "a")
		f.opts.Models.IdleTimeout = time.Minute
		f.startOnDemand(10, "a 1")
		for range 5 {
			f.equal(f.ask("e"), "a 1")
			time.Sleep(40 * time.Second)
		}
		f.equal(f.events(), "open a 1, close a 1")
		f.write("a/1/script", "changed 1")
		f.equal(f.ask("e"), "changed 1")
	})
}

func TestSequencesAndStreamsLoadAndAreNotCached(t *testing.T) {
	onFakeTimeWithCache(t, func(f *fixture) {
		f.model("stateful", cached+"sequence_batching {}", "stateful")
		f.model("stream", cached+"model_transaction_policy { decoupled: true }", "stream")
		f.cachedEnsemble("stateful", "stateful")
		f.start()
		for _, model := range []string{"stateful", "stream", "e"} {
			for range 2 {
				r := f.request(model, infer.Latest, 0)
				r.Sink = infer.SinkFunc(func(response infer.Response) { f.must(response.Err) })
				if model != "stream" {
					r.Sequence = infer.Sequence{ID: "s", Start: true, End: true}
				}
				f.must(f.Submit(r))
				synctest.Wait()
			}
			f.contains(f.cacheCounts(model), "0 hits, 0 misses")
		}
	})
}

func TestIdenticalRequestsOutliveTheirLeader(t *testing.T) {
	onFakeTimeWithCache(t, func(f *fixture) {
		f.model("m", cached+"dynamic_batching { max_queue_delay_microseconds: 2000000 }", "one")
		f.start()
		leader := f.request("m", infer.Latest, time.Second)
		ctx, cancel := context.WithTimeout(f.t.Context(), time.Second)
		defer cancel()
		leader.Context = ctx
		go func() { f.contains(f.answer(leader), "deadline exceeded") }()
		synctest.Wait()
		for _, follower := range []chan string{f.askSlowly("m", time.Second), f.askSlowly("m", time.Second), f.askSlowly("m", time.Second)} {
			f.equal(<-follower, "one")
		}
		f.equal(f.cacheCounts("m"), "2 hits, 1 misses, 1 executions")
	})
}

func TestACachedModelThatCallsItselfDoesNotWaitForItself(t *testing.T) {
	onFakeTimeWithCache(t, func(f *fixture) {
		f.model("m", cached+"instance_group { count: 3 }", "calls m")
		f.start()
		f.equal(strings.Contains(f.ask("m"), "all 3 of its instances wait"), true)
	})
}
