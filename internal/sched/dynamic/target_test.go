package dynamic

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"pgregory.net/rapid"

	"neso/internal/cpu"
	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/sched"
	"neso/internal/tensor"
)

// measured returns the estimate of a model that takes 5 ms and 1 ms a row.
func measured() (c cost) {
	for i := range 200 {
		rows := 1 + i%8*4
		c.observe(rows, time.Duration(5+rows)*ms)
	}
	return c
}

func waiting(count int, waited time.Duration) []waiter {
	return slices.Repeat([]waiter{{1, waited}}, count)
}

func TestPlan(t *testing.T) {
	const half = ms / 2 // keeps the cases off the boundaries
	for name, c := range map[string]struct {
		outlook
		want plan
	}{
		"a lone request runs at once":           {outlook{queue: waiting(1, 0)}, plan{run: 1}},
		"under strain it waits the fixed cost":  {outlook{queue: waiting(1, ms), strained: true}, plan{wait: 4 * ms}},
		"but not if none could join":            {outlook{queue: waiting(1, ms), strained: true, closed: true}, plan{run: 1}},
		"a full batch runs":                     {outlook{queue: waiting(40, 0), strained: true}, plan{run: 32}},
		"the oldest limits the size":            {outlook{queue: slices.Concat(waiting(1, 40*ms+half), waiting(9, 0))}, plan{run: 4}},
		"it is shed if the rest would be late":  {outlook{queue: slices.Concat(waiting(1, 40*ms+half), waiting(60, 10*ms)), others: []time.Duration{time.Second}}, plan{shed: 1, run: 32}},
		"unless another instance can take them": {outlook{queue: slices.Concat(waiting(1, 40*ms+half), waiting(50, 10*ms)), others: []time.Duration{0}}, plan{run: 4}},
		"a stale stretch is shed unread":        {outlook{queue: waiting(128, 49*ms), more: true}, plan{shed: 128}},
	} {
		c.cost, c.target, c.maxRows, c.expiry = measured(), 50*ms, 32, never
		got := c.decide()
		if got.wait = got.wait.Round(half); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

func TestCostIgnoresAStallAndFollowsAChange(t *testing.T) {
	c := measured()
	want := func(when string, rows int, low, high time.Duration) {
		t.Helper()
		if got := c.mean(rows); got < low || got > high {
			t.Errorf("%s: %d rows take %v, want %v to %v", when, rows, got, low, high)
		}
	}
	want("at first", 20, 24*ms, 26*ms)
	c.observe(20, time.Minute)
	want("after a stall", 20, 24*ms, 27*ms)
	for range changed {
		c.observe(20, ms)
	}
	want("once faster", 20, ms, ms)
}

func TestShedRequestIsRefusedWhileTheInstanceIsBusy(t *testing.T) {
	withRig(t, targeting(50*ms, 8, ""), one(taking(time.Second)), func(g *rig) {
		g.submit(plain("ab")...)
		g.wantResponses("50ms b unavailable", "1s a ok")
		wantError(t, g.errs["b"], infer.Unavailable, "Request shed: model 'm'", "target of 50ms", "raise neso.latency_target")
	})
}

func TestTargetKeepsQueuePolicies(t *testing.T) {
	policy := "default_queue_policy { max_queue_size: 1 default_timeout_microseconds: 5000 }"
	withRig(t, targeting(50*ms, 8, policy), one(taking(10*ms)), func(g *rig) {
		g.submit(plain("ab")...)
		wantError(t, g.Submit(g.request(infer.Request{})), infer.Unavailable, "Exceeds maximum queue size")
		g.wantResponses("5ms b unavailable", "10ms a ok")
		wantError(t, g.errs["b"], infer.Unavailable, "Request timeout expired")
	})
}

func TestTargetShedsLowerPrioritiesFirst(t *testing.T) {
	withRig(t, targeting(50*ms, 1, twoLevels), one(taking(30*ms)), func(g *rig) {
		g.submit(plain("ab")...)
		g.submit(infer.Request{ID: "U", Priority: 1})
		g.wantResponses("30ms a ok", "50ms b unavailable", "60ms U ok")
	})
}

func TestRequestTooLargeForTheTargetRunsOnAnIdleInstance(t *testing.T) {
	withRig(t, targeting(50*ms, 32, ""), one(perRow(10*ms)), func(g *rig) {
		for _, rows := range []int{1, 1, 4, 1, 32, 32, 32} {
			g.submit(infer.Request{Rows: rows})
			time.Sleep(time.Second)
		}
		if len(g.batches) != 7 {
			t.Errorf("got %q", g.responses)
		}
	})
}

func TestTargetBelowOneExecutionStillServes(t *testing.T) {
	for _, model := range []shape{{"flat", 1, 0, linear(80, 0)}, {"linear", 2, 0.1, linear(70, 1)}} {
		load := arrivals(1, 1000, 100, 1)
		if _, late := replay(t, targeting(goal, mostRows, ""), model, load); late < 900 {
			t.Errorf("%s: answered %d of 1000", model.name, late)
		}
	}
}

func TestTargetIsMetAgainAfterASlowSpell(t *testing.T) {
	model := shape{"slow spell", 1, 0, func(rows float64, _ int, progress float64) float64 {
		if progress < 0.3 {
			return 3 * (20 + rows)
		}
		return 5 + 2*rows
	}}
	load := arrivals(1, 10000, 1000, 1)
	// The last seven seconds have room for about 2,800.
	if timely, _ := replay(t, targeting(goal, mostRows, ""), model, load); timely < 2200 {
		t.Errorf("answered %d in time", timely)
	}
}

func TestFlushEndsATargetsDelay(t *testing.T) {
	withRig(t, targeting(50*ms, 8, ""), one(taking(30*ms)), func(g *rig) {
		g.submit(plain("ab")...)
		time.Sleep(60 * ms)
		g.submit(plain("cd")...) // d is shed
		time.Sleep(40 * ms)
		g.submit(plain("e")...)
		time.Sleep(5 * ms)
		g.submit(plain("f")...)
		g.Flush()
		g.wantBatches("0s a", "30ms b", "60ms c", "105ms ef")
	})
}

func TestTargetPassesOverOtherBuckets(t *testing.T) {
	config := bucketed("") + `parameters { key: "neso.latency_target" value { string_value: "50ms" } }`
	withRig(t, config, one(taking(ms)), func(g *rig) {
		g.submit(ofLengths(1, 2, 5, 3, 8, 4, 6)...)
		g.wantBatches("0s a", "1ms bdf", "2ms ceg")
	})
}

func TestUnderATargetEveryAcceptedRequestEndsOnce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			cfg, latency := drawConfig(t), ms+drawMillis(t, "target", 20)
			cfg.GetDynamicBatching().DefaultQueuePolicy.TimeoutAction = pb.ModelQueuePolicy_REJECT
			cfg.Parameters = map[string]*pb.ModelParameter{"neso.latency_target": {StringValue: latency.String()}}
			var instances []sched.Executor
			for range rapid.IntRange(1, 3).Draw(t, "instances") {
				instances = append(instances, checkedInstance(t, cfg, drawMillis(t, "takes", 9), false))
			}
			s := New(cfg, instances, cpu.NewBudget(2).NewShare(), nil)
			defer s.Close()

			var open atomic.Int64
			for range rapid.IntRange(1, 100).Draw(t, "requests") {
				time.Sleep(drawMillis(t, "gap", 2))
				ctx, cancel := context.WithTimeout(context.Background(), rapid.SampledFrom([]time.Duration{time.Hour, time.Hour, ms}).Draw(t, "patience"))
				t.Cleanup(cancel)
				rows := rapid.IntRange(1, int(cfg.GetMaxBatchSize())).Draw(t, "rows")
				r := &infer.Request{
					Context: ctx, Rows: rows,
					Inputs:   []tensor.Tensor{{Name: "x", Shape: tensor.Shape{int64(rows), rapid.Int64Range(1, 2).Draw(t, "width")}}},
					Priority: rapid.Uint64Range(0, 4).Draw(t, "priority"),
					Blocking: rapid.IntRange(0, 4).Draw(t, "blocking") == 4,
				}
				r.Sink = infer.SinkFunc(func(infer.Response) {
					*r = infer.Request{} // the race detector sees any later use
					open.Add(-1)
				})
				if s.Submit(r) == nil {
					open.Add(1)
				}
			}
			time.Sleep(100 * ms)
			if open.Load() != 0 || s.Pending() != 0 {
				t.Errorf("%d requests are unanswered, and %d queued", open.Load(), s.Pending())
			}
		})
	})
}
