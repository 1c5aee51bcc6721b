package batching

import (
	"context"
	"testing"

	"neso/internal/gpu"
	"neso/internal/gpu/gputest"
	"neso/internal/infer"
	"neso/internal/tensor"
)

func TestGPURowsAreMergedAndSplitOnTheCard(t *testing.T) {
	card := gputest.Cards(t)[0]
	for _, stays := range [][]bool{{true, true, true}, {false, true, false}, {false, false, false}} {
		var m *Merger
		runs := 0
		m = NewMerger(parseConfig(t, xToY), func(_ context.Context, inputs tensors, _ []string) (tensors, error) {
			if runs++; !inputs[0].OnDevice() || m.KeepsOnDevice("y") != stays[1] {
				t.Errorf("%v: the input is in %v, and KeepsOnDevice says %v", stays, inputs[0].Place(), m.KeepsOnDevice("y"))
			}
			return tensors{gputest.On(t, card, inputs[0])}, nil
		})
		inputs := tensors{
			ints("x", shape{1, 2}, 1, 2), gputest.On(t, card, ints("x", shape{2, 2}, 3, 4, 5, 6)), gputest.On(t, card, ints("x", shape{1, 2}, 7, 8)),
		}
		var requests []*infer.Request
		for i, input := range inputs {
			requests = append(requests, request(input))
			requests[i].Outputs = []infer.RequestedOutput{{Name: "y", OnDevice: stays[i]}}
		}
		responses := execute(t, m, requests...)
		tensor.ReleaseAll(inputs)
		for i, response := range responses {
			if output := &response.Outputs[0]; output.OnDevice() != stays[i] || gpu.MoveToHost(output) != nil {
				t.Fatalf("%v: output %d is in %v", stays, i, output.Place())
			}
		}
		if wantResponses(t, responses, "y[1,2]=[1 2]", "y[2,2]=[3 4 5 6]", "y[1,2]=[7 8]"); runs != 1 {
			t.Errorf("%v: %d runs", stays, runs)
		}
	}
}

func TestGPURowFromTheMiddleOfABatchIsAlignedForTheNextModel(t *testing.T) {
	card := gputest.Cards(t)[0]
	rows := gputest.On(t, card, ints("x", shape{2, 1}, 1, 2))
	defer rows.Release()
	second := rows
	second.Shape, second.Data = shape{1, 1}, rows.Data[4:]
	m := NewMerger(parseConfig(t, xToY), func(_ context.Context, inputs tensors, _ []string) (tensors, error) {
		if !gpu.Aligned(&inputs[0]) {
			t.Errorf("the input is at %p", inputs[0].Data)
		}
		return tensors{gputest.On(t, card, inputs[0])}, nil
	})
	wantResponses(t, execute(t, m, request(second)), "y[1,1]=[2]")
}
