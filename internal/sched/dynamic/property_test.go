package dynamic

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"sync"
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

func init() { _ = flag.Set("rapid.seed", "1") } // the command line can still override it

func drawMillis(t *rapid.T, label string, most int) time.Duration {
	return time.Duration(rapid.IntRange(0, most).Draw(t, label)) * ms
}

func drawConfig(t *rapid.T) *pb.ModelConfig {
	maxRows := rapid.Int32Range(1, 8).Draw(t, "max_batch_size")
	batching := &pb.ModelDynamicBatching{
		PreferredBatchSize:        rapid.SliceOfN(rapid.Int32Range(1, maxRows), 0, 2).Draw(t, "preferred"),
		MaxQueueDelayMicroseconds: uint64(drawMillis(t, "delay", 6).Microseconds()),
		PreserveOrdering:          rapid.Bool().Draw(t, "ordered"),
		DefaultQueuePolicy: &pb.ModelQueuePolicy{
			MaxQueueSize:               rapid.Uint32Range(0, 8).Draw(t, "limit"),
			DefaultTimeoutMicroseconds: uint64(drawMillis(t, "timeout", 12).Microseconds()),
			AllowTimeoutOverride:       true,
		},
	}
	if !batching.PreserveOrdering {
		batching.PriorityLevels, batching.DefaultPriorityLevel = 3, 2
		batching.DefaultQueuePolicy.TimeoutAction = pb.ModelQueuePolicy_TimeoutAction(rapid.Int32Range(0, 1).Draw(t, "action"))
	}
	return &pb.ModelConfig{
		MaxBatchSize:     maxRows,
		SchedulingChoice: &pb.ModelConfig_DynamicBatching{DynamicBatching: batching},
		Input:            []*pb.ModelInput{{Name: "x", Dims: []int64{-1}}},
	}
}

// checkedInstance fails the test if it is given a batch that breaks the contract.
func checkedInstance(t *rapid.T, cfg *pb.ModelConfig, takes time.Duration, later bool) executorFunc {
	var busy atomic.Bool
	return func(b *infer.Batch) {
		if busy.Swap(true) {
			t.Errorf("Execute calls overlap")
		}
		defer busy.Store(false)
		if b.Rows > int(cfg.GetMaxBatchSize()) {
			t.Errorf("a batch has %d rows", b.Rows)
		}
		for _, r := range b.Requests {
			if r.Batch != b || r.Inputs[0].Shape[1] != b.Requests[0].Inputs[0].Shape[1] {
				t.Errorf("request %s does not belong in its batch", r.ID)
			}
		}
		if later {
			go taking(takes)(b)
		} else {
			taking(takes)(b)
		}
	}
}

func TestEveryAcceptedRequestEndsOnceAndOnTime(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			cfg := drawConfig(t)
			batching := cfg.GetDynamicBatching()
			// Such instances are always free, so only the delay can keep a request waiting.
			later := rapid.Bool().Draw(t, "answers after Execute")
			var instances []sched.Executor
			for range rapid.IntRange(1, 3).Draw(t, "instances") {
				instances = append(instances, checkedInstance(t, cfg, drawMillis(t, "takes", 9), later))
			}
			s := New(cfg, instances, cpu.NewBudget(2).NewShare(), nil)

			var mu sync.Mutex
			var accepted, ended, answered []int
			for i := range rapid.IntRange(1, 40).Draw(t, "requests") {
				time.Sleep(drawMillis(t, "gap", 2))
				patience := rapid.SampledFrom([]time.Duration{time.Hour, time.Hour, 0, ms, 4 * ms}).Draw(t, "patience")
				ctx, cancel := context.WithTimeout(context.Background(), patience)
				t.Cleanup(cancel)
				rows := rapid.IntRange(1, int(cfg.GetMaxBatchSize())).Draw(t, "rows")
				r := &infer.Request{
					Context: ctx, ID: fmt.Sprint(i), Rows: rows, Queued: time.Now(),
					Inputs:   []tensor.Tensor{{Name: "x", Shape: tensor.Shape{int64(rows), rapid.Int64Range(1, 2).Draw(t, "width")}}},
					Priority: rapid.Uint64Range(0, 4).Draw(t, "priority"),
					Timeout:  drawMillis(t, "timeout", 5),
					Blocking: rapid.IntRange(0, 4).Draw(t, "blocking") == 4,
				}
				r.Sink = infer.SinkFunc(func(response infer.Response) {
					checkWait(t, batching, r, response.Err, patience, later)
					*r = infer.Request{} // the race detector sees any later use
					mu.Lock()
					defer mu.Unlock()
					if ended = append(ended, i); response.Err == nil {
						answered = append(answered, i)
					}
				})
				if s.Submit(r) == nil {
					accepted = append(accepted, i)
				}
			}
			time.Sleep(time.Minute)

			if s.Pending() != 0 || s.queue.rows != 0 || len(s.queue.atLevel) != 0 || len(s.idle) != len(instances) || !s.alarm.Stopped() {
				t.Errorf("the scheduler is not back at rest")
			}
			s.Close()
			mu.Lock()
			defer mu.Unlock()
			if slices.Sort(ended); !slices.Equal(ended, accepted) {
				t.Errorf("accepted %v but ended %v", accepted, ended)
			}
			if batching.GetPreserveOrdering() && !slices.IsSorted(answered) {
				t.Errorf("answered in the order %v", answered)
			}
		})
	})
}

func checkWait(t *rapid.T, batching *pb.ModelDynamicBatching, r *infer.Request, err error, patience time.Duration, alwaysFree bool) {
	policy := batching.GetDefaultQueuePolicy()
	timeout := time.Duration(policy.GetDefaultTimeoutMicroseconds()) * time.Microsecond
	if r.Timeout > 0 {
		timeout = min(timeout, r.Timeout)
	}
	if timeout == 0 || policy.GetTimeoutAction() == pb.ModelQueuePolicy_DELAY {
		timeout = never
	}
	var ok bool
	waited := time.Since(r.Queued)
	switch {
	case err == nil:
		waited = r.Batch.Start.Sub(r.Queued)
		delay := time.Duration(batching.GetMaxQueueDelayMicroseconds()) * time.Microsecond
		ok = waited < timeout && waited <= patience && (!alwaysFree || waited <= delay)
	case infer.CodeOf(err) == infer.Unavailable:
		ok = waited == timeout
	default:
		ok = infer.CodeOf(err) == infer.DeadlineExceeded && waited == patience
	}
	if !ok {
		t.Errorf("request %s left the queue after %v with error %v", r.ID, waited, err)
	}
}
