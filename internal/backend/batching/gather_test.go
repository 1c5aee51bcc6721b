package batching

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"neso/internal/infer"
	"neso/internal/tensor"
)

// gathered returns the inputs of each run.
func gathered(t *testing.T, config string, requests ...*infer.Request) (runs []string) {
	t.Helper()
	m := NewMerger(parseConfig(t, config), func(_ context.Context, inputs tensors, _ []string) (tensors, error) {
		runs = append(runs, show(inputs))
		return nil, nil
	})
	for i, response := range execute(t, m, requests...) {
		if response.Err != nil {
			t.Errorf("request %d: %v", i, response.Err)
		}
	}
	return runs
}

func TestGather(t *testing.T) {
	const (
		x        = `max_batch_size: 8 input { name: "x" dims: -1 } `
		ragged   = `max_batch_size: 8 input { name: "x" dims: -1 allow_ragged_batch: true } `
		optional = `input { name: "a" dims: 1 optional: true } input { name: "b" dims: -1 optional: true allow_ragged_batch: true }`
		sized    = `input { name: "s" dims: 2 is_shape_tensor: true }`
	)
	one := func(value int32) tensor.Tensor { return ints("x", shape{1, 1}, value) }
	type requests = []*infer.Request
	tests := []struct {
		name, config string
		requests     requests
		want         []string
	}{
		{"rows", x, requests{request(ints("x", shape{1, 2}, 1, 2)), request(ints("x", shape{2, 2}, 3, 4, 5, 6))}, []string{"x[3,2]=[1 2 3 4 5 6]"}},
		{"empty rows", x, requests{request(ints("x", shape{1, 0})), request(ints("x", shape{2, 0}))}, []string{"x[3,0]=[]"}},
		{"bytes", x, requests{request(texts("x", shape{1, 2}, "", "é")), request(texts("x", shape{1, 2}, "a\x00", "b"))}, []string{`x[2,2]=["" "é" "a\x00" "b"]`}},
		{"ragged", ragged, requests{request(ints("x", shape{2, 1}, 1, 2)), request(ints("x", shape{1, 0})), request(ints("x", shape{1, 3}, 3, 4, 5))}, []string{"x[5]=[1 2 3 4 5]"}},
		{"ragged alone", ragged, requests{request(ints("x", shape{1, 2}, 1, 2))}, []string{"x[2]=[1 2]"}},
		{"optional", x + optional, requests{request(one(1), ints("b", shape{1, 1}, 7)), request(one(2), ints("b", shape{1, 2}, 8, 9))}, []string{"x[2,1]=[1 2] b[3]=[7 8 9]"}},
		{"shape tensor", x + sized, requests{request(one(1), ints("s", shape{2}, 4, 6)), request(one(2), ints("s", shape{2}, 4, 6))}, []string{"x[2,1]=[1 2] s[2]=[4 6]"}},

		{"no batch dimension", `input { name: "x" dims: [1, 1] }`, requests{request(one(1)), request(one(2))}, []string{"x[1,1]=[1]", "x[1,1]=[2]"}},
		{"other shapes", x, requests{request(one(1)), request(ints("x", shape{1, 2}, 2, 3))}, []string{"x[1,1]=[1]", "x[1,2]=[2 3]"}},
		{"other optional inputs", x + optional, requests{request(one(1), ints("a", shape{1, 1}, 7)), request(one(2))}, []string{"x[1,1]=[1] a[1,1]=[7]", "x[1,1]=[2]"}},
		{"other shape tensors", x + sized, requests{request(one(1), ints("s", shape{2}, 4, 6)), request(one(2), ints("s", shape{2}, 4, 7))}, []string{"x[1,1]=[1] s[2]=[4 6]", "x[1,1]=[2] s[2]=[4 7]"}},
	}
	for _, test := range tests {
		if got := gathered(t, test.config, test.requests...); !slices.Equal(got, test.want) {
			t.Errorf("%s: ran %q, want %q", test.name, got, test.want)
		}
	}
}

func TestBatchInputs(t *testing.T) {
	for _, test := range []struct{ kind, dataType, source, want string }{
		{"ELEMENT_COUNT", "INT32", "x", "[2]=[6 4]"},
		{"ELEMENT_COUNT", "FP32", "x", "[2]=[6.0 4.0]"},
		{"ACCUMULATED_ELEMENT_COUNT", "INT32", "x", "[2]=[6 10]"},
		{"ACCUMULATED_ELEMENT_COUNT_WITH_ZERO", "INT32", "x", "[3]=[0 6 10]"},
		{"MAX_ELEMENT_COUNT_AS_SHAPE", "INT32", "x", "[6]=[0 0 0 0 0 0]"},
		{"ITEM_SHAPE", "INT32", "x", "[3,2]=[3 1 3 1 2 2]"},
		{"ITEM_SHAPE_FLATTEN", "FP32", "x", "[6]=[3.0 1.0 3.0 1.0 2.0 2.0]"},
		{"ELEMENT_COUNT", "INT32", "absent", "[2]=[0 0]"},
		{"ITEM_SHAPE", "INT32", "absent", "[3,1]=[0 0 0]"},
	} {
		config := fmt.Sprintf(`max_batch_size: 8
			input { name: "x" dims: [-1, -1] allow_ragged_batch: true } input { name: "absent" dims: -1 optional: true }
			batch_input { kind: BATCH_%s data_type: TYPE_%s source_input: %q target_name: ["a", "b"] }`, test.kind, test.dataType, test.source)
		got := gathered(t, config, request(ints("x", shape{2, 3, 1}, 1, 2, 3, 4, 5, 6)), request(ints("x", shape{1, 2, 2}, 7, 8, 9, 10)))
		if want := "x[10]=[1 2 3 4 5 6 7 8 9 10] a" + test.want + " b" + test.want; len(got) != 1 || got[0] != want {
			t.Errorf("%s: ran %q, want %q", test.kind, got, want)
		}
	}
}

func TestBatchInputThatOverflowsFailsItsRequest(t *testing.T) {
	for dataType, size := range map[string]int64{"INT32": 1 << 31, "FP32": 1<<24 + 1} {
		cfg := parseConfig(t, `max_batch_size: 8 input { name: "x" dims: [-1, -1] allow_ragged_batch: true }
			batch_input { kind: BATCH_ITEM_SHAPE source_input: "x" target_name: "s" data_type: TYPE_`+dataType+`}`)
		responses := execute(t, NewMerger(cfg, returning()), request(ints("x", shape{1, size, 0})), request(ints("x", shape{1, 1, 1}, 5)))
		wantResponses(t, responses, "error: cannot hold as "+dataType, "")
		if code := infer.CodeOf(responses[0].Err); code != infer.InvalidArgument {
			t.Errorf("code = %d, want InvalidArgument", code)
		}
	}
}

func TestLoneInputIsCopiedOnlyIfMisaligned(t *testing.T) {
	for offset, wantCopy := range []bool{false, true} {
		input := ints("x", shape{1, 1}, 0, 0)
		input.Data = input.Data[offset:][:4]
		input.Data[0] = 7
		m := NewMerger(parseConfig(t, xToY), func(ctx context.Context, inputs tensors, names []string) (tensors, error) {
			if copied := &inputs[0].Data[0] != &input.Data[0]; copied != wantCopy || !inputs[0].Aligned() {
				t.Errorf("offset %d: copied = %v, aligned = %v", offset, copied, inputs[0].Aligned())
			}
			return echo(ctx, inputs, names)
		})
		wantResponses(t, execute(t, m, request(input)), "y[1,1]=[7]")
	}
}
