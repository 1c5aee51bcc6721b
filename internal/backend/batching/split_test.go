package batching

import (
	"context"
	"slices"
	"testing"

	"neso/internal/tensor"
)

func TestSplit(t *testing.T) {
	const (
		x       = `max_batch_size: 8 input { name: "x" dims: -1 allow_ragged_batch: true } `
		y       = x + `output { name: "y" dims: -1 } `
		scatter = `batch_output { kind: BATCH_SCATTER_WITH_INPUT_SHAPE source_input: "x" target_name: "y" }`
	)
	both := func(text string) [2]string { return [2]string{text, text} }
	// The requests' inputs have the shapes [2,1] and [1,3].
	tests := []struct {
		name, config string
		output       tensor.Tensor
		want         [2]string
	}{
		{"rows", y, ints("y", shape{3, 2}, 1, 2, 3, 4, 5, 6), [2]string{"y[2,2]=[1 2 3 4]", "y[1,2]=[5 6]"}},
		{"scalar rows", y, ints("y", shape{3}, 1, 2, 3), [2]string{"y[2]=[1 2]", "y[1]=[3]"}},
		{"empty rows", y, ints("y", shape{3, 0}), [2]string{"y[2,0]=[]", "y[1,0]=[]"}},
		{"bytes", y, texts("y", shape{3, 1}, "long", "", "c"), [2]string{`y[2,1]=["long" ""]`, `y[1,1]=["c"]`}},
		{"shape tensor", x + `output { name: "y" dims: 2 is_shape_tensor: true }`, ints("y", shape{2}, 4, 6), both("y[2]=[4 6]")},
		{"no batch dimension", `input { name: "x" dims: [-1, -1] } output { name: "y" dims: 1 }`, ints("y", shape{}, 9), both("y[]=[9]")},
		{"scatter", y + scatter, ints("y", shape{5}, 1, 2, 3, 4, 5), [2]string{"y[2,1]=[1 2]", "y[1,3]=[3 4 5]"}},
		{"scatter bytes", y + scatter, texts("y", shape{5}, "a", "bb", "", "d", "e"), [2]string{`y[2,1]=["a" "bb"]`, `y[1,3]=["" "d" "e"]`}},
		{
			"scatter with a fixed dimension", x + `output { name: "y" dims: [-1, 2] }` + scatter,
			ints("y", shape{5, 2}, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9),
			[2]string{"y[2,1,2]=[0 1 2 3]", "y[1,3,2]=[4 5 6 7 8 9]"},
		},

		{"too few rows", y, ints("y", shape{1, 3}, 1, 2, 3), both("error: model 'm': output 'y': the model gave shape [1,3] for a batch of 3 rows")},
		{"too many rows", y, ints("y", shape{6}, 1, 2, 3, 4, 5, 6), both("error: set max_batch_size: 0")},
		{"a scalar", y, ints("y", shape{}, 1), both("error: make the batch its first dimension")},
		{"too few bytes", y, ints("y", shape{3}, 1, 2), both("error: expected 12 bytes")},
		{"too little to scatter", y + scatter, ints("y", shape{4}, 1, 2, 3, 4), both("error: the model gave 4 elements")},
		{"too much to scatter", y + scatter, ints("y", shape{6}, 1, 2, 3, 4, 5, 6), both("error: the model gave 6 elements")},
		{"scatter beyond the input's rank", x + `output { name: "y" dims: [-1, -1] }` + scatter, ints("y", shape{0}), both("error: cannot be filled in")},
		{"a missing output", y + `output { name: "z" }`, ints("y", shape{3}, 1, 2, 3), both("error: returned 1 outputs when asked for 2")},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			m := NewMerger(parseConfig(t, test.config), returning(test.output))
			wantResponses(t, execute(t, m, request(ints("x", shape{2, 1}, 0, 0)), request(ints("x", shape{1, 3}, 0, 0, 0))), test.want[:]...)
		})
	}
}

func TestRunsTheUnionOfWantedOutputs(t *testing.T) {
	var asked []string
	m := NewMerger(parseConfig(t, xToY+`output { name: "unwanted" } output { name: "z" }`), func(ctx context.Context, inputs tensors, names []string) (tensors, error) {
		asked = slices.Clone(names)
		return echo(ctx, inputs, names)
	})
	responses := execute(t, m, wanting(request(ints("x", shape{1, 1}, 1)), "z"), wanting(request(ints("x", shape{1, 1}, 2)), "y"))
	wantResponses(t, responses, "z[1,1]=[1]", "y[1,1]=[2]")
	if want := []string{"y", "z"}; !slices.Equal(asked, want) {
		t.Errorf("ran for %q, want %q", asked, want)
	}
}

func TestSharesKeepTheBlockUntilTheLastRelease(t *testing.T) {
	freed := false
	good, bad := ints("y", shape{3}, 1, 2, 3), ints("z", shape{1}, 6)
	good.Block = tensor.NewBlock(tensor.Place{}, func() { freed = true })
	m := NewMerger(parseConfig(t, xToY+`output { name: "z" }`), returning(good, bad))
	row := ints("x", shape{1, 1}, 0)
	responses := execute(t, m, wanting(request(row), "y"), request(row), wanting(request(row), "y"))
	wantResponses(t, responses, "y[1]=[1]", "error: output 'z'", "y[1]=[3]")
	if &responses[2].Outputs[0].Data[0] != &good.Data[8] {
		t.Error("the rows were copied")
	}
	if responses[0].Release(); freed {
		t.Error("the block was freed while a caller had it")
	}
	if responses[2].Release(); !freed {
		t.Error("the block outlived its last share")
	}
}
