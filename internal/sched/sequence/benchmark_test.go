package sequence

import (
	"context"
	"log/slog"
	"sync/atomic"
	"testing"

	"neso/internal/infer"
	"neso/internal/sched"
	"neso/internal/tensor"
)

// BenchmarkStep is the scheduler's cost for one request with a control and a state.
func BenchmarkStep(b *testing.B) {
	cfg := parseConfig(b, `max_batch_size: 8 sequence_batching {
		control_input { name: "start" control { int32_false_true: [0, 1] } }
		state { input_name: "in" output_name: "out" data_type: TYPE_INT32 dims: 256 } }`)
	state, outputs := ints("out", make([]int32, 256)...), make([]tensor.Tensor, 1)
	model := executorFunc(func(batch *infer.Batch) {
		outputs[0] = state
		batch.Requests[0].Answer(outputs)
	})
	s, err := New(Options{Config: cfg, Instances: []sched.Executor{model}, Gate: sched.Unbounded{}, Hold: counting(new(atomic.Int64)), Log: slog.Default()})
	if err != nil {
		b.Fatal(err)
	}
	defer s.Close()
	r := &infer.Request{
		Context: context.Background(), Rows: 1, Blocking: true, Inputs: []tensor.Tensor{ints("x", 1)},
		Sequence: infer.Sequence{ID: uint64(1), Start: true}, Sink: infer.SinkFunc(func(infer.Response) {}),
	}
	b.ReportAllocs()
	for b.Loop() {
		if err := s.Submit(r); err != nil {
			b.Fatal(err)
		}
		r.Sequence.Start = false
	}
}
