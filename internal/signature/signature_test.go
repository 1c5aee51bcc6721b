package signature

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"

	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/tensor"
)

func ranker(t *testing.T) *Signature {
	cfg := &pb.ModelConfig{}
	if err := prototext.Unmarshal([]byte(`name: "ranker" max_batch_size: 4
		input { name: "a" data_type: TYPE_FP32 dims: [2, -1] reshape { shape: [-1, 1, 2] } }
		input { name: "hint" data_type: TYPE_FP32 dims: 1 optional: true }
		input { name: "b" data_type: TYPE_FP32 dims: 1 reshape {} }
		output { name: "scores" data_type: TYPE_FP32 dims: -1 }
		output { name: "top" data_type: TYPE_FP32 dims: 1 reshape {} }
		output { name: "text" data_type: TYPE_STRING dims: 1 }`), cfg); err != nil {
		t.Fatal(err)
	}
	return New(cfg, map[string][]string{"scores": {"cat", "", "owl"}})
}

func zeros(name string, shape ...int64) tensor.Tensor {
	count, _ := tensor.Shape(shape).Elements()
	return tensor.Tensor{Name: name, Type: tensor.FP32, Shape: shape, Data: make([]byte, 4*count)}
}

func shapes(tensors []tensor.Tensor) (text string) {
	for _, t := range tensors {
		text += t.Name + t.Shape.String()
	}
	return text
}

func TestAdmitSortsAndReshapes(t *testing.T) {
	r := &infer.Request{Inputs: []tensor.Tensor{zeros("b", 3, 1), zeros("a", 3, 2, 5)}}
	if err := ranker(t).Admit(r); err != nil {
		t.Fatal(err)
	}
	if got := shapes(r.Inputs); got != "a[3,5,1,2]b[3]" || r.Rows != 3 {
		t.Errorf("got %s and %d rows", got, r.Rows)
	}
}

func TestAdmitNamesTheMistake(t *testing.T) {
	a, b := zeros("a", 1, 2, 1), zeros("b", 1, 1)
	integers, short := b, b
	integers.Type, short.Data = tensor.Int32, nil
	type outputs = []infer.RequestedOutput
	for want, r := range map[string]infer.Request{
		"unexpected inference input 'c' for model 'ranker', allowed inputs are: 'a', 'hint', 'b'": {Inputs: []tensor.Tensor{a, zeros("c")}},

		"input 'a' already exists":                       {Inputs: []tensor.Tensor{a, b, a}},
		"input 'b' already exists":                       {Inputs: []tensor.Tensor{b, a, b}},
		"missing required input(s) ['a', 'b']":           {},
		"is 'INT32', but model 'ranker' expects 'FP32'":  {Inputs: []tensor.Tensor{a, integers}},
		"Expected [-1,2,-1], got [1,3,1]":                {Inputs: []tensor.Tensor{zeros("a", 1, 3, 1), b}},
		"send one item as [1,2,7]":                       {Inputs: []tensor.Tensor{zeros("a", 2, 7), b}},
		"input 'b' for model 'ranker': expected 4 bytes": {Inputs: []tensor.Tensor{a, short}},
		"is empty, and the other dimensions":             {Inputs: []tensor.Tensor{zeros("a", 0, 2, 1<<22), zeros("b", 0, 1)}},
		"it has 2 rows and 'a' has 1":                    {Inputs: []tensor.Tensor{a, zeros("b", 2, 1)}},
		"batch-size must be <= 4 for 'ranker'":           {Inputs: []tensor.Tensor{zeros("a", 5, 2, 1), zeros("b", 5, 1)}},
		"unexpected inference output 'score'":            {Inputs: []tensor.Tensor{a, b}, Outputs: outputs{{Name: "score"}}},
		"output 'top' is requested twice":                {Inputs: []tensor.Tensor{a, b}, Outputs: outputs{{Name: "top"}, {Name: "top"}}},
		"classification needs numbers":                   {Inputs: []tensor.Tensor{a, b}, Outputs: outputs{{Name: "text", Classes: 1}}},
	} {
		if err := ranker(t).Admit(&r); err == nil || infer.CodeOf(err) != infer.InvalidArgument || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestPresentOrdersAndReshapes(t *testing.T) {
	for want, requested := range map[string][]infer.RequestedOutput{
		"scores[2,3]top[2,1]": nil,
		"top[2,1]scores[2,3]": {{Name: "top"}, {Name: "scores"}},
	} {
		outputs := []tensor.Tensor{zeros("top", 2), zeros("scores", 2, 3)}
		if err := ranker(t).Present(&infer.Request{Outputs: requested}, outputs); err != nil || shapes(outputs) != want {
			t.Errorf("got %s, %v; want %s", shapes(outputs), err, want)
		}
	}
	if err := ranker(t).Present(&infer.Request{}, []tensor.Tensor{zeros("top", 2, 2)}); err == nil {
		t.Error("an output of the wrong shape was reshaped")
	}
}

func TestClassification(t *testing.T) {
	freed := false
	outputs := []tensor.Tensor{{
		Name: "scores", Type: tensor.FP32, Shape: tensor.Shape{2, 4},
		Data:  tensor.AsBytes([]float32{0.5, 2, float32(math.NaN()), 2, -1, -3, 0.25, -2}),
		Block: tensor.NewBlock(tensor.Place{}, func() { freed = true }),
	}}
	if err := ranker(t).Present(&infer.Request{Outputs: []infer.RequestedOutput{{Name: "scores", Classes: 3}}}, outputs); err != nil {
		t.Fatal(err)
	}
	got := fmt.Sprintf("%v %s", outputs[0].Shape, slices.Collect(tensor.Strings(outputs[0].Data)))
	if want := "[2,3] [2.000000:1 2.000000:3 0.500000:0:cat 0.250000:2:owl -1.000000:0:cat -2.000000:3]"; got != want || !freed {
		t.Errorf("got %s, freed %t; want %s", got, freed, want)
	}
}

func TestBestAgreesWithAStableSort(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		values, order := make([]int, random.IntN(40)), []int{}
		for i := range values {
			values[i], order = random.IntN(10), append(order, i)
		}
		slices.SortStableFunc(order, func(i, j int) int { return cmp.Compare(values[j], values[i]) })
		count := min(len(values), 1+random.IntN(12))
		got := best(make([]int, len(values)), 0, count, func(i, j int) int { return cmp.Compare(values[i], values[j]) })
		if !slices.Equal(got, order[:count]) {
			t.Fatalf("best %d of %v: got %v, want %v", count, values, got, order[:count])
		}
	}
}
