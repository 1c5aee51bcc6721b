package dynamic

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"neso/internal/cpu"
	"neso/internal/infer"
	"neso/internal/sched"
)

func answerAll(b *infer.Batch) {
	for _, r := range b.Requests {
		r.Answer(nil)
	}
}

// BenchmarkLoneCaller with a delay shows how closely real time keeps to it.
func BenchmarkLoneCaller(b *testing.B) {
	for _, delay := range []time.Duration{0, 100 * time.Microsecond} {
		b.Run(fmt.Sprint("delay=", delay), func(b *testing.B) {
			cfg := parseConfig(b, fmt.Sprintf(`max_batch_size: 32 dynamic_batching { max_queue_delay_microseconds: %d }`, delay.Microseconds()))
			s := New(cfg, []sched.Executor{executorFunc(answerAll)}, cpu.NewBudget(1).NewShare(), nil)
			defer s.Close()
			done := make(chan struct{}, 1)
			r := &infer.Request{Context: b.Context(), Rows: 1, Blocking: true, Sink: infer.SinkFunc(func(infer.Response) { done <- struct{}{} })}
			b.ReportAllocs()
			for b.Loop() {
				if err := s.Submit(r); err != nil {
					b.Fatal(err)
				}
				<-done
			}
		})
	}
}

// BenchmarkQueued fills one batch a request at a time, each at its own priority.
func BenchmarkQueued(b *testing.B) {
	for _, size := range []int{32, 32768} {
		b.Run(fmt.Sprint("batch=", size), func(b *testing.B) {
			cfg := parseConfig(b, fmt.Sprintf(`max_batch_size: %d dynamic_batching {
				max_queue_delay_microseconds: 60000000 priority_levels: 1000000 default_priority_level: 1
				default_queue_policy { default_timeout_microseconds: 90000000 } }`, size))
			s := New(cfg, []sched.Executor{executorFunc(answerAll)}, cpu.NewBudget(1).NewShare(), nil)
			ctx, cancel := context.WithCancel(b.Context())
			defer cancel()
			var answered sync.WaitGroup
			sink := infer.SinkFunc(func(infer.Response) { answered.Done() })
			requests := make([]infer.Request, size)
			b.ReportAllocs()
			for i := 0; b.Loop(); i = (i + 1) % size {
				requests[i] = infer.Request{Context: ctx, Rows: 1, Blocking: true, Priority: uint64(size - i), Sink: sink}
				answered.Add(1)
				if err := s.Submit(&requests[i]); err != nil {
					b.Fatal(err)
				}
			}
			s.Close()
			answered.Wait()
		})
	}
}
