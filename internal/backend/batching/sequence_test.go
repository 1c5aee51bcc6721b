package batching

import (
	"context"
	"errors"
	"testing"
)

func TestControlsAndStatesMergeByRows(t *testing.T) {
	cfg := parseConfig(t, xToY+` sequence_batching { control_input { name: "start" } state { input_name: "in" output_name: "out" } }`)
	var seen string
	m := NewMerger(cfg, func(_ context.Context, inputs tensors, names []string) (tensors, error) {
		seen = show(inputs)
		if len(names) != 2 || names[1] != "out" {
			t.Errorf("asked for %q", names)
		}
		return tensors{ints("y", shape{2, 1}, 3, 4), texts("out", shape{2, 1}, "ab", "cd")}, nil
	})
	responses := execute(t, m,
		request(ints("x", shape{1, 1}, 1), ints("start", shape{1, 1}, 1), texts("in", shape{1, 1}, "a")),
		wanting(request(ints("x", shape{1, 1}, 2), ints("start", shape{1, 1}, 0), texts("in", shape{1, 1}, "c")), "out"))
	if want := `x[2,1]=[1 2] start[2,1]=[1 0] in[2,1]=["a" "c"]`; seen != want {
		t.Errorf("the model got %s, want %s", seen, want)
	}
	wantResponses(t, responses, `y[1,1]=[3] out[1,1]=["ab"]`, `out[1,1]=["cd"]`)
}

func TestAModelThatKeepsItsOwnStateRunsEachBatchWholeAndOnce(t *testing.T) {
	var seen []string
	m := NewMerger(parseConfig(t, xToY+` sequence_batching {}`), func(_ context.Context, inputs tensors, _ []string) (tensors, error) {
		seen = append(seen, show(inputs))
		return nil, errors.New("no")
	})
	cancelled := request(ints("x", shape{1, 1}, 1))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	cancelled.Context = ctx
	responses := execute(t, m, cancelled, request(ints("x", shape{1, 1}, 2)), request(ints("x", shape{1, 1}, 3)))
	if len(seen) != 1 || seen[0] != "x[3,1]=[1 2 3]" {
		t.Errorf("the model got %q", seen)
	}
	wantResponses(t, responses, "error: no", "error: no", "error: no")
}
