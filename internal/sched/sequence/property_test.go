package sequence

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"neso/internal/cpu"
	"neso/internal/infer"
	"neso/internal/sched"
	"neso/internal/tensor"
)

const poison = 13

// An adder is an instance that keeps each running sum twice: as implicit state, and
// by itself, by row or by ID. It answers with both, in one block for the batch.
type adder struct {
	byRow, late bool
	blocks      *atomic.Int64
	takes       time.Duration

	mu   sync.Mutex
	sums map[any]int32
}

func (a *adder) Execute(b *infer.Batch) {
	if a.late {
		go a.run(b)
	} else {
		a.run(b)
	}
}

func (a *adder) run(b *infer.Batch) {
	time.Sleep(a.takes)
	memory := make([]int32, 3*len(b.Requests))
	a.blocks.Add(1)
	whole := tensor.Tensor{Block: tensor.NewBlock(tensor.Place{}, func() {
		clear(memory)
		a.blocks.Add(-1)
	})}
	defer whole.Release()
	for row, r := range b.Requests {
		x := valuesOf(r.Inputs, "x")[0]
		own := a.add(row, r, x)
		if x == poison {
			r.Fail(errors.New("poison"))
			continue
		}
		values := memory[3*row:]
		values[0] = valuesOf(r.Inputs, "in")[0] + x
		values[1], values[2] = values[0], own
		outputs := []tensor.Tensor{ints("out", values[0:1]...), ints("y", values[1:3]...)}
		for i := range outputs {
			whole.Retain()
			outputs[i].Block = whole.Block
		}
		r.Answer(outputs)
	}
}

func (a *adder) add(row int, r *infer.Request, x int32) int32 {
	a.mu.Lock()
	defer a.mu.Unlock()
	key := r.Sequence.ID
	if a.byRow {
		key = row
	}
	if r.Sequence.Start {
		a.sums[key] = 0
	}
	if x != poison {
		a.sums[key] += x
	}
	return a.sums[key]
}

func TestEverySumIsRightWhateverTheInterleaving(t *testing.T) {
	var checked atomic.Int64
	for seed := range uint64(150) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			strategy := []string{
				`direct {}`, `direct { minimum_slot_utilization: 0.7 max_queue_delay_microseconds: 3000 }`,
				`oldest { max_candidate_sequences: 4 }`, `oldest { preferred_batch_size: 1 max_queue_delay_microseconds: 3000 }`,
				`oldest { preserve_ordering: true max_queue_delay_microseconds: 2000 }`,
			}[random.IntN(5)]
			cfg := parseConfig(t, fmt.Sprintf(`max_batch_size: %d output { name: "y" } sequence_batching { %s max_sequence_idle_microseconds: 6000
				state { input_name: "in" output_name: "out" data_type: TYPE_INT32 dims: 1 } }`, 1+random.IntN(4), strategy))
			var holds, blocks, unanswered atomic.Int64
			var instances []sched.Executor
			for range 1 + random.IntN(3) {
				instances = append(instances, &adder{
					byRow: strategy[0] == 'd', late: random.IntN(2) == 0, takes: time.Duration(random.IntN(4)) * ms,
					blocks: &blocks, sums: map[any]int32{},
				})
			}
			s, err := New(Options{Config: cfg, Instances: instances, Gate: cpu.NewBudget(2).NewShare(), Hold: counting(&holds), Log: slog.Default()})
			if err != nil {
				t.Fatal(err)
			}
			var clients sync.WaitGroup
			for id := range uint64(8) {
				c := client{t: t, scheduler: s, seed: seed, id: id + 1, unanswered: &unanswered, checked: &checked}
				clients.Go(c.run)
			}
			clients.Wait()
			time.Sleep(time.Minute)

			s.mu.Lock()
			left := s.pending + len(s.latest) + s.backlog.Len() + s.idle.Len() + len(s.lanes) - len(s.resting)
			for _, l := range s.lanes {
				left += l.seated + len(l.ready)
			}
			if left != 0 || !s.alarm.Stopped() || holds.Load() != 0 || blocks.Load() != 0 || unanswered.Load() != 0 {
				t.Errorf("seed %d: left with %d in the scheduler, %d holds, %d blocks and %d requests", seed, left, holds.Load(), blocks.Load(), unanswered.Load())
			}
			s.mu.Unlock()
			s.Close()
		})
	}
	if checked.Load() < 10_000 {
		t.Errorf("only %d sums were checked", checked.Load())
	}
}

// A client sends sequences under one ID without waiting for answers. It restarts,
// cancels, times out and dawdles at random.
type client struct {
	t                   *testing.T
	scheduler           *Scheduler
	seed, id            uint64
	unanswered, checked *atomic.Int64
}

func (c client) run() {
	random := rand.New(rand.NewPCG(c.seed, c.id))
	var sum int32
	start := true
	for range 30 {
		time.Sleep(time.Duration(random.IntN(4)*random.IntN(4)) * ms)
		x := random.Int32N(20)
		r := &infer.Request{Context: context.Background(), Rows: 1, Inputs: []tensor.Tensor{ints("x", x)}, Blocking: random.IntN(4) == 0}
		r.Sequence = infer.Sequence{ID: c.id, Start: start || random.IntN(15) == 0, End: random.IntN(6) == 0}
		switch patience := time.Duration(random.IntN(6)) * ms; random.IntN(15) {
		case 0:
			ctx, cancel := context.WithCancel(r.Context)
			r.Context = ctx
			time.AfterFunc(patience, cancel)
		case 1:
			r.Timeout = patience
		}
		if r.Sequence.Start {
			sum = 0
		}
		if x != poison {
			sum += x
		}
		r.Sink = c.expecting(r, sum)
		start = r.Sequence.End
		c.unanswered.Add(1)
		if c.scheduler.Submit(r) != nil {
			c.unanswered.Add(-1)
			start = true
		}
	}
}

func (c client) expecting(r *infer.Request, sum int32) infer.SinkFunc {
	return func(response infer.Response) {
		defer response.Release()
		c.unanswered.Add(-1)
		*r = infer.Request{} // it is the caller's again
		if response.Err != nil {
			return
		}
		c.checked.Add(1)
		if got, want := show(response.Outputs), fmt.Sprintf("y=[%d %d]", sum, sum); got != want {
			c.t.Errorf("seed %d, sequence %d: got %s, want %s", c.seed, c.id, got, want)
		}
	}
}
