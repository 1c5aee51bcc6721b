package dynamic

import (
	"errors"
	"slices"
	"testing"
	"time"

	"neso/internal/infer"
)

const twoLevels = "priority_levels: 2 default_priority_level: 2"

func perRow(each time.Duration) executorFunc {
	return func(b *infer.Batch) { taking(time.Duration(b.Rows) * each)(b) }
}

// teach runs each request on an idle model, and then starts the record afresh.
func (g *rig) teach(requests ...infer.Request) {
	for _, r := range requests {
		g.submit(r)
		time.Sleep(time.Second)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.start, g.batches, g.responses = time.Now(), nil, nil
}

func TestLowerPrioritiesFillATargetsBatch(t *testing.T) {
	withRig(t, targeting(50*ms, 3, twoLevels), one(taking(10*ms)), func(g *rig) {
		g.submit(plain("abcd")...)
		g.submit(infer.Request{ID: "U", Priority: 1})
		g.wantBatches("0s a", "10ms Ubc", "20ms d")
	})
}

func TestLowerPrioritiesMakeNoUrgentRequestLate(t *testing.T) {
	withRig(t, targeting(50*ms, 8, twoLevels), one(perRow(9*ms)), func(g *rig) {
		g.teach(slices.Repeat([]infer.Request{{Rows: 1}, {Rows: 4}}, 8)...)
		g.submit(infer.Request{ID: "a", Rows: 3}, infer.Request{ID: "U", Priority: 1})
		time.Sleep(26 * ms)
		g.submit(plain("bcd")...)
		g.wantBatches("0s a", "27ms Ub", "45ms cd")
	})
}

func TestEachBucketHasItsOwnCost(t *testing.T) {
	config := bucketed("") + `parameters { key: "neso.latency_target" value { string_value: "50ms" } }`
	byLength := func(b *infer.Batch) { taking(time.Duration(b.Requests[0].Inputs[0].Shape[1]) * 5 * ms)(b) }
	withRig(t, config, one(byLength), func(g *rig) {
		g.teach(ofLengths(1, 8, 1, 1, 1, 1, 1, 1)...)
		g.submit(ofLengths(8, 8, 1)...)
		g.wantResponses("10ms b unavailable", "40ms a ok", "45ms c ok")
	})
}

func TestFailedExecutionsAreNotTimed(t *testing.T) {
	model := func(b *infer.Batch) {
		if b.Requests[0].ID == "x" {
			b.Fail(errors.New("refused at once"))
			return
		}
		taking(30 * ms)(b)
	}
	withRig(t, targeting(50*ms, 8, ""), one(model), func(g *rig) {
		g.teach(plain("aaaxxxx")...)
		g.submit(plain("ab")...)
		g.wantResponses("20ms b unavailable", "30ms a ok")
	})
}

// strain has a request shed by a model that takes 30 ms of its 50, so that the next one waits for company.
func (g *rig) strain() {
	g.teach(plain("aa")...)
	g.submit(plain("aa")...)
	time.Sleep(30 * ms)
	g.teach(plain("a")...)
}

func TestTargetsDelayEndsBeforeATimeout(t *testing.T) {
	policy := "default_queue_policy { default_timeout_microseconds: 25000 allow_timeout_override: true }"
	withRig(t, targeting(50*ms, 8, policy), one(taking(30*ms)), func(g *rig) {
		g.strain()
		g.submit(infer.Request{ID: "a", Timeout: 5 * ms})
		g.wantResponses("34.999999ms a ok")
	})
}

func TestLateAlarmShedsNothingThatAnIdleInstanceWasKeptFor(t *testing.T) {
	withRig(t, targeting(50*ms, 8, ""), one(taking(30*ms)), func(g *rig) {
		g.strain()
		g.submit(plain("ab")...)
		g.Scheduler.mu.Lock()
		g.alarm.Stop()
		g.Scheduler.mu.Unlock()
		time.Sleep(21 * ms)
		g.onAlarm()
		g.wantBatches("21ms ab")
	})
}
