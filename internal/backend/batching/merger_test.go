package batching

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"neso/internal/infer"
	"neso/internal/tensor"
)

func init() { _ = flag.Set("rapid.seed", "1") } // the command line can still override it

func rowsOf(values ...int32) (requests []*infer.Request) {
	for _, value := range values {
		requests = append(requests, request(ints("x", shape{1, 1}, value)))
	}
	return requests
}

func TestBadDataFailsOnlyItsCaller(t *testing.T) {
	for name, fail := range map[string]func() error{
		"error": func() error { return errors.New("poison") },
		"panic": func() error { panic("poison") },
	} {
		t.Run(name, func(t *testing.T) {
			var runs []string
			m := NewMerger(parseConfig(t, xToY), func(ctx context.Context, inputs tensors, names []string) (tensors, error) {
				values := tensor.View[int32](inputs[0].Data)
				if runs = append(runs, fmt.Sprint(values)); slices.Contains(values, -1) {
					return nil, fail()
				}
				return echo(ctx, inputs, names)
			})
			wantResponses(t, execute(t, m, rowsOf(1, 2, -1, 4)...), "y[1,1]=[1]", "y[1,1]=[2]", "error: poison", "y[1,1]=[4]")
			if want := []string{"[1 2 -1 4]", "[1 2]", "[-1 4]", "[-1]", "[4]"}; !slices.Equal(runs, want) {
				t.Errorf("ran %v, want %v", runs, want)
			}
		})
	}
}

func TestRunEndsOnceEveryCallerHasGone(t *testing.T) {
	const forever = time.Hour
	for _, test := range []struct {
		patience []time.Duration
		wantEnd  time.Duration
	}{
		{[]time.Duration{2}, 2},
		{[]time.Duration{1, 2, 3}, 3},
		{[]time.Duration{2, 5, 1, 3}, 5},
		{[]time.Duration{1, forever, 2}, time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			runs := 0
			m := NewMerger(parseConfig(t, xToY), func(ctx context.Context, inputs tensors, names []string) (tensors, error) {
				runs++
				select {
				case <-ctx.Done():
					return nil, errors.New("terminated")
				case <-time.After(time.Second):
					return echo(ctx, inputs, names)
				}
			})
			requests := rowsOf(make([]int32, len(test.patience))...)
			for i, r := range requests {
				ctx, cancel := context.WithTimeout(t.Context(), test.patience[i])
				t.Cleanup(cancel)
				r.Context = ctx
			}
			start := time.Now()
			responses := execute(t, m, requests...)
			if took := time.Since(start); took != test.wantEnd || runs != 1 {
				t.Errorf("%v: %d runs took %v, want one of %v", test.patience, runs, took, test.wantEnd)
			}
			for i, response := range responses {
				if stopped := test.wantEnd < time.Second; stopped != (infer.CodeOf(response.Err) == infer.DeadlineExceeded) {
					t.Errorf("%v: request %d got error %v", test.patience, i, response.Err)
				}
			}
		})
	}
}

func TestPanickingSinkLeaksNothing(t *testing.T) {
	freed := false
	output := ints("y", shape{2}, 1, 2)
	output.Block = tensor.NewBlock(tensor.Place{}, func() { freed = true })
	requests := rowsOf(1, 2)
	requests[0].Sink = infer.SinkFunc(func(response infer.Response) {
		response.Release()
		panic("sink")
	})
	defer func() {
		if recover() == nil || !freed {
			t.Errorf("want the panic to pass on and the block freed; freed = %v", freed)
		}
	}()
	NewMerger(parseConfig(t, xToY), returning(output)).Execute(infer.NewBatch(requests))
}

func TestEveryCallerGetsItsOwnRows(t *testing.T) {
	const outputs = `output { name: "y" dims: -1 } output { name: "z" dims: -1 }`
	configs := map[bool]string{
		false: `max_batch_size: 64 input { name: "x" dims: -1 }` + outputs,
		true: `max_batch_size: 64 input { name: "x" dims: -1 allow_ragged_batch: true }
			batch_output { source_input: "x" target_name: ["y", "z"] }` + outputs,
	}
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	for ragged, config := range configs {
		cfg := parseConfig(t, config)
		rapid.Check(t, func(t *rapid.T) {
			blocks := 0
			m := NewMerger(cfg, func(ctx context.Context, inputs tensors, names []string) (tensors, error) {
				for element := range tensor.Strings(inputs[0].Data) {
					switch string(element) {
					case "poison":
						return nil, errors.New("poisoned")
					case "cancelled":
						t.Errorf("a cancelled request ran")
					}
				}
				outputs, err := echo(ctx, inputs, names)
				for i := range outputs {
					blocks++
					outputs[i].Block = tensor.NewBlock(tensor.Place{}, func() { blocks-- })
				}
				return outputs, err
			})
			// Responses are read only after later batches have reused the merger's memory.
			var responses []infer.Response
			var want []string
			for range rapid.IntRange(1, 3).Draw(t, "batches") {
				var requests []*infer.Request
				width := rapid.IntRange(0, 3).Draw(t, "width")
				for range rapid.IntRange(1, 9).Draw(t, "requests") {
					if ragged {
						width = rapid.IntRange(0, 3).Draw(t, "width")
					}
					r, expected := drawRequest(cancelled, t, width)
					requests, want = append(requests, r), append(want, expected)
				}
				responses = append(responses, execute(t, m, requests...)...)
			}
			for i, response := range responses {
				got := show(response.Outputs)
				if response.Err != nil {
					got = fmt.Sprint("code ", infer.CodeOf(response.Err))
				}
				if got != want[i] || slices.ContainsFunc(response.Outputs, func(o tensor.Tensor) bool { return cap(o.Data) > len(o.Data) }) {
					t.Errorf("request %d: got %s, want %s with no spare capacity", i, got, want[i])
				}
				response.Release()
			}
			if blocks != 0 {
				t.Errorf("%d blocks were not freed", blocks)
			}
		})
	}
}

func drawRequest(cancelled context.Context, t *rapid.T, width int) (r *infer.Request, want string) {
	rows := rapid.IntRange(1, 3).Draw(t, "rows")
	dims := shape{int64(rows), int64(width)}
	values := rapid.SliceOfN(rapid.StringN(0, 5, 5), rows*width, rows*width).Draw(t, "values")
	fate := rapid.SampledFrom([]string{"ok", "ok", "ok", "poison", "cancelled"}).Draw(t, "fate")
	if fate != "ok" && width > 0 {
		values[0] = fate
	}
	names := rapid.SampledFrom([][]string{{"y"}, {"z"}, {"z", "y"}, nil}).Draw(t, "outputs")
	r = wanting(request(texts("x", dims, values...)), names...)
	switch {
	case fate == "cancelled":
		r.Context = cancelled
		return r, fmt.Sprint("code ", infer.Cancelled)
	case fate == "poison" && width > 0:
		return r, fmt.Sprint("code ", infer.Internal)
	case len(names) == 1:
		return r, show(tensors{texts(names[0], dims, values...)})
	default:
		return r, show(tensors{texts("y", dims, values...), texts("z", dims, values...)})
	}
}

func BenchmarkExecute(b *testing.B) {
	for _, size := range []int{1, 32} {
		b.Run(fmt.Sprint("requests=", size), func(b *testing.B) {
			output := ints("y", shape{int64(size), 16}, make([]int32, size*16)...)
			outputs := make(tensors, 1)
			m := NewMerger(parseConfig(b, xToY), func(context.Context, tensors, []string) (tensors, error) {
				outputs[0] = output
				return outputs, nil
			})
			requests := make([]*infer.Request, size)
			for i := range requests {
				requests[i] = request(ints("x", shape{1, 16}, make([]int32, 16)...))
				requests[i].Context, requests[i].Sink = b.Context(), infer.SinkFunc(func(infer.Response) {})
			}
			batch := infer.NewBatch(requests)
			b.ReportAllocs()
			for b.Loop() {
				m.Execute(batch)
			}
		})
	}
}
