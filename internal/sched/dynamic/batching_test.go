package dynamic

import (
	"context"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"neso/internal/infer"
	"neso/internal/tensor"
)

const (
	eager   = `max_batch_size: 4 dynamic_batching {}`
	patient = `max_batch_size: 4 dynamic_batching { max_queue_delay_microseconds: 5000 }`
)

func TestDelayCountsFromTheOldestRequest(t *testing.T) {
	withRig(t, patient, one(taking(0)), func(g *rig) {
		for _, r := range plain("abcd") {
			g.submit(r)
			time.Sleep(2 * ms)
		}
		g.wantBatches("5ms abc", "11ms d")
	})
}

func TestFullBatchDoesNotWait(t *testing.T) {
	withRig(t, patient, one(taking(0)), func(g *rig) {
		g.submit(plain("abcde")...)
		g.wantBatches("0s abcd", "5ms e")
	})
}

func TestBatchGrowsUntilAnInstanceIsFree(t *testing.T) {
	withRig(t, patient, one(taking(100*ms)), func(g *rig) {
		g.submit(infer.Request{ID: "a", Rows: 4}, infer.Request{ID: "b"})
		time.Sleep(99 * ms)
		g.submit(plain("cd")...)
		if got := g.Pending(); got != 3 {
			t.Errorf("pending = %d, want 3", got)
		}
		g.wantBatches("0s a", "100ms bcd")
	})
}

func TestPreferredSizes(t *testing.T) {
	const config = `max_batch_size: 8 dynamic_batching { preferred_batch_size: [4, 2] max_queue_delay_microseconds: 50000 }`
	withRig(t, config, one(taking(10*ms)), func(g *rig) {
		g.submit(plain("abcdefghi")...)
		g.wantBatches("0s ab", "10ms cdef", "20ms gh", "50ms i")
	})
	withRig(t, config, one(taking(60*ms)), func(g *rig) {
		g.submit(plain("abcdefghi")...)
		g.wantBatches("0s ab", "60ms cdefghi")
	})
}

func TestRequestsAreNeitherSplitNorSkipped(t *testing.T) {
	withRig(t, eager, one(taking(ms)), func(g *rig) {
		g.submit(infer.Request{ID: "a"}, infer.Request{ID: "b", Rows: 3}, infer.Request{ID: "c", Rows: 2}, infer.Request{ID: "d"})
		g.wantBatches("0s a", "1ms b", "2ms cd")
	})
}

func TestAnotherShapeEndsTheWait(t *testing.T) {
	wide := func(id string, width int64) infer.Request {
		return infer.Request{ID: id, Inputs: []tensor.Tensor{{Name: "x", Shape: tensor.Shape{1, width}}}}
	}
	withRig(t, patient+`input { name: "x" dims: -1 }`, one(taking(0)), func(g *rig) {
		g.submit(wide("a", 2), wide("b", 2))
		time.Sleep(ms)
		g.submit(wide("c", 3))
		g.wantBatches("1ms ab", "6ms c")
	})
}

func TestOneRequestAnExecution(t *testing.T) {
	for _, config := range []string{``, `max_batch_size: 8`, `dynamic_batching { max_queue_delay_microseconds: 5000 }`} {
		withRig(t, config, one(taking(ms)), func(g *rig) {
			g.submit(plain("abc")...)
			g.wantBatches("0s a", "1ms b", "2ms c")
		})
	}
}

func TestInstancesRunSideBySide(t *testing.T) {
	withRig(t, eager, []executorFunc{taking(10 * ms), taking(15 * ms)}, func(g *rig) {
		g.submit(plain("abcdefg")...)
		g.wantBatches("0s a", "0s b", "10ms cdef", "15ms g")
	})
}

func TestInstancesThatAnswerLaterTakeTurns(t *testing.T) {
	var served []int
	models := make([]executorFunc, 3)
	for i := range models {
		models[i] = func(b *infer.Batch) {
			served = append(served, i)
			go taking(ms)(b)
		}
	}
	withRig(t, ``, models, func(g *rig) {
		g.submit(plain("abcde")...)
		time.Sleep(time.Second)
		if want := []int{0, 1, 2, 0, 1}; !slices.Equal(served, want) {
			t.Errorf("served by %v, want %v", served, want)
		}
	})
}

func TestBlockingSubmitterRunsOnlyItsOwnBatch(t *testing.T) {
	var inline []bool
	model := func(b *infer.Batch) {
		inline = append(inline, strings.Contains(string(debug.Stack()), "(*Scheduler).Submit("))
		taking(10 * ms)(b)
	}
	withRig(t, eager, one(model), func(g *rig) {
		time.AfterFunc(ms, func() { _ = g.Submit(g.request(infer.Request{ID: "b", Blocking: true})) })
		g.submit(infer.Request{ID: "a", Blocking: true})
		if got := time.Since(g.start); got != 10*ms {
			t.Errorf("Submit returned after %v, want 10ms", got)
		}
		g.wantBatches("0s a", "10ms b")
		if want := []bool{true, false}; !slices.Equal(inline, want) {
			t.Errorf("ran inside Submit: %v, want %v", inline, want)
		}
	})
}

func TestBlockingSubmitterDoesNotRunABatchThatLeavesItOut(t *testing.T) {
	withRig(t, patient, one(taking(10*ms)), func(g *rig) {
		g.submit(infer.Request{ID: "a", Rows: 3}, infer.Request{ID: "b", Rows: 3, Blocking: true})
		if got := time.Since(g.start); got != 0 {
			t.Errorf("Submit returned after %v, want at once", got)
		}
		g.wantBatches("0s a", "10ms b")
	})
}

func TestFlushEndsDelaysForGood(t *testing.T) {
	withRig(t, patient, one(taking(0)), func(g *rig) {
		g.submit(plain("ab")...)
		time.Sleep(ms)
		g.Flush()
		time.Sleep(ms)
		g.submit(plain("c")...)
		g.wantBatches("1ms ab", "2ms c")
	})
}

func TestCloseFailsTheQueueAndWaitsForExecute(t *testing.T) {
	withRig(t, eager, one(taking(10*ms)), func(g *rig) {
		g.submit(plain("abc")...)
		g.Close()
		if got := time.Since(g.start); got != 10*ms {
			t.Errorf("Close returned after %v, want 10ms", got)
		}
		wantError(t, g.Submit(g.request(infer.Request{ID: "d"})), infer.Unavailable, "model 'm'")
		g.wantResponses("0s b unavailable", "0s c unavailable", "10ms a ok")
	})
}

func TestPanicFailsOnlyTheUnanswered(t *testing.T) {
	model := func(b *infer.Batch) {
		b.Requests[0].Answer(nil)
		if len(b.Requests) > 1 {
			panic("boom")
		}
	}
	withRig(t, patient, one(model), func(g *rig) {
		g.submit(plain("abc")...)
		g.submit(infer.Request{ID: "d", Blocking: true}, infer.Request{ID: "e"})
		g.wantResponses("0s a ok", "0s b internal", "0s c internal", "0s d internal", "5ms e ok")
		wantError(t, g.errs["b"], infer.Internal, "model 'm'", "boom")
	})
}

func TestRequestCanBeSubmittedAgain(t *testing.T) {
	withRig(t, eager, one(taking(ms)), func(g *rig) {
		r := g.request(infer.Request{ID: "a", Blocking: true})
		for range 2 {
			if err := g.Submit(r); err != nil {
				t.Fatal(err)
			}
		}
		g.wantResponses("1ms a ok", "2ms a ok")
	})
}

func TestIdleSchedulerHasNoAlarm(t *testing.T) {
	withRig(t, patient, one(taking(0)), func(g *rig) {
		ctx, cancel := context.WithCancel(context.Background())
		g.submit(infer.Request{ID: "a", Context: ctx})
		cancel()
		synctest.Wait()
		if !g.alarm.Stopped() {
			t.Error("the timer is running with nothing queued")
		}
	})
}
