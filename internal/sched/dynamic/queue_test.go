package dynamic

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"neso/internal/infer"
)

func TestPriorities(t *testing.T) {
	const config = `max_batch_size: 2 dynamic_batching { priority_levels: 3 default_priority_level: 2 }`
	withRig(t, config, one(taking(ms)), func(g *rig) {
		g.submit(
			infer.Request{ID: "a"}, infer.Request{ID: "b", Priority: 3}, infer.Request{ID: "c"},
			infer.Request{ID: "d", Priority: 1}, infer.Request{ID: "e", Priority: 9}, infer.Request{ID: "f", Priority: 1},
		)
		g.wantBatches("0s a", "1ms df", "2ms ce", "3ms b")
	})
}

func TestUrgentRequestDoesNotRestartTheDelay(t *testing.T) {
	const config = `max_batch_size: 8 dynamic_batching { max_queue_delay_microseconds: 5000 priority_levels: 2 default_priority_level: 2 }`
	withRig(t, config, one(taking(0)), func(g *rig) {
		g.submit(infer.Request{ID: "a"})
		time.Sleep(4 * ms)
		g.submit(infer.Request{ID: "b", Priority: 1})
		g.wantBatches("5ms ba")
	})
}

func TestQueueLimitsCountRequestsAtEachLevel(t *testing.T) {
	const config = `max_batch_size: 4 dynamic_batching {
		priority_levels: 3 default_priority_level: 2
		default_queue_policy { max_queue_size: 1 }
		priority_queue_policy { key: 1 value { max_queue_size: 2 } }
	}`
	withRig(t, config, one(taking(ms)), func(g *rig) {
		g.submit(plain("ab")...)
		g.submit(infer.Request{ID: "c", Priority: 3}, infer.Request{ID: "d", Priority: 1, Rows: 3}, infer.Request{ID: "e", Priority: 1})
		for priority := range uint64(4) {
			err := g.Submit(g.request(infer.Request{ID: "x", Priority: priority}))
			wantError(t, err, infer.Unavailable, "Exceeds maximum queue size", "model 'm'", "max_queue_size")
		}
		time.Sleep(time.Second)
		g.submit(plain("f")...)
		g.wantResponses("1ms a ok", "2ms d ok", "2ms e ok", "3ms b ok", "3ms c ok", "1.001s f ok")
	})
}

func TestOneSecondTimeoutBehindFiveSecondExecution(t *testing.T) {
	const config = `max_batch_size: 4 dynamic_batching { default_queue_policy { default_timeout_microseconds: 1000000 } }`
	for _, blocking := range []bool{false, true} {
		withRig(t, config, one(taking(5*time.Second)), func(g *rig) {
			go func() { _ = g.Submit(g.request(infer.Request{ID: "a", Blocking: blocking})) }()
			synctest.Wait()
			g.submit(infer.Request{ID: "b", Blocking: blocking})
			g.wantResponses("1s b unavailable", "5s a ok")
			wantError(t, g.errs["b"], infer.Unavailable, "Request timeout expired", "model 'm'", "default_timeout_microseconds")
		})
	}
}

func TestTimeoutsFireOutOfArrivalOrder(t *testing.T) {
	const config = `dynamic_batching { default_queue_policy { default_timeout_microseconds: 8000 allow_timeout_override: true } }`
	withRig(t, config, one(taking(10*ms)), func(g *rig) {
		g.submit(infer.Request{ID: "a"}, infer.Request{ID: "b"}, infer.Request{ID: "c", Timeout: 2 * ms}, infer.Request{ID: "d", Timeout: ms})
		time.Sleep(3 * ms)
		g.submit(infer.Request{ID: "e"})
		g.wantResponses("1ms d unavailable", "2ms c unavailable", "8ms b unavailable", "10ms a ok", "20ms e ok")
	})
}

func TestDelayActionGoesBehindItsOwnLevelOnly(t *testing.T) {
	const config = `dynamic_batching {
		priority_levels: 2 default_priority_level: 1
		default_queue_policy { timeout_action: DELAY default_timeout_microseconds: 100000 allow_timeout_override: true }
	}`
	withRig(t, config, one(taking(10*ms)), func(g *rig) {
		g.submit(infer.Request{ID: "a"}, infer.Request{ID: "b", Timeout: ms}, infer.Request{ID: "c", Priority: 2})
		time.Sleep(5 * ms)
		g.submit(infer.Request{ID: "d"})
		g.wantBatches("0s a", "10ms d", "20ms b", "30ms c")
	})
}

func TestCancelledRequestsLeaveAtOnce(t *testing.T) {
	const config = `max_batch_size: 4 dynamic_batching { default_queue_policy { max_queue_size: 2 } }`
	withRig(t, config, one(taking(10*ms)), func(g *rig) {
		cancelled, cancel := context.WithCancel(context.Background())
		time.AfterFunc(ms, cancel)
		expiring, stop := context.WithTimeout(context.Background(), 2*ms)
		defer stop()
		g.submit(infer.Request{ID: "a", Context: cancelled}, infer.Request{ID: "b", Context: expiring}, infer.Request{ID: "c", Context: cancelled})
		time.Sleep(3 * ms)
		wantError(t, g.Submit(g.request(infer.Request{ID: "x", Context: cancelled})), infer.Cancelled, "model 'm'")
		g.submit(plain("de")...)
		// The instance has a, so a's answer is the instance's to give.
		g.wantResponses("1ms c cancelled", "2ms b deadline", "10ms a ok", "20ms d ok", "20ms e ok")
	})
}

func TestCancellingTheOldestPassesOnTheDelay(t *testing.T) {
	withRig(t, patient, one(taking(0)), func(g *rig) {
		ctx, cancel := context.WithCancel(context.Background())
		g.submit(infer.Request{ID: "a", Context: ctx})
		time.Sleep(2 * ms)
		g.submit(infer.Request{ID: "b"})
		cancel()
		g.wantBatches("7ms b")
	})
}

func TestCancellationCanUncoverAPreferredSize(t *testing.T) {
	const config = `max_batch_size: 8 dynamic_batching { preferred_batch_size: [2, 8] max_queue_delay_microseconds: 5000 }`
	withRig(t, config, one(taking(0)), func(g *rig) {
		ctx, cancel := context.WithCancel(context.Background())
		time.AfterFunc(ms, cancel)
		g.submit(infer.Request{ID: "a", Context: ctx}, infer.Request{ID: "b", Rows: 2})
		g.wantBatches("1ms b")
	})
}
