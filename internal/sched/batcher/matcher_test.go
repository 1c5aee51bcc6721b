package batcher

import (
	"testing"

	"google.golang.org/protobuf/encoding/prototext"

	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/tensor"
)

func TestCompatible(t *testing.T) {
	type inputs = []tensor.Tensor
	shaped := func(name string, shape ...int64) tensor.Tensor { return tensor.Tensor{Name: name, Shape: shape} }
	valued := func(data ...byte) tensor.Tensor { return tensor.Tensor{Name: "s", Shape: tensor.Shape{1}, Data: data} }
	onDevice := valued(0, 1, 0, 0)
	onDevice.Block = tensor.NewBlock(tensor.Place{Memory: tensor.Device}, nil)
	const (
		variable = `input { name: "x" dims: -1 }`
		ragged   = `input { name: "r" dims: -1 allow_ragged_batch: true }`
		optional = `input { name: "a" dims: 1 optional: true } input { name: "b" dims: 1 optional: true }`
		shape    = `input { name: "s" dims: 1 is_shape_tensor: true }`
	)
	tests := []struct {
		name, config string
		a, b         inputs
		want         bool
	}{
		{"rows may differ", variable, inputs{shaped("x", 1, 3)}, inputs{shaped("x", 2, 3)}, true},
		{"row shapes may not", variable, inputs{shaped("x", 1, 3)}, inputs{shaped("x", 1, 4)}, false},
		{"ragged shapes may", ragged + variable, inputs{shaped("r", 1, 3), shaped("x", 1, 2)}, inputs{shaped("r", 1, 4), shaped("x", 1, 2)}, true},
		{"beside a ragged input", ragged + variable, inputs{shaped("r", 1, 3), shaped("x", 1, 2)}, inputs{shaped("r", 1, 3), shaped("x", 1, 5)}, false},
		{"same optional inputs", optional, inputs{shaped("b", 1, 1)}, inputs{shaped("b", 1, 1)}, true},
		{"other optional inputs", optional, inputs{shaped("a", 1, 1)}, inputs{shaped("b", 1, 1)}, false},
		{"more optional inputs", optional, inputs{shaped("a", 1, 1)}, inputs{shaped("a", 1, 1), shaped("b", 1, 1)}, false},
		{"equal shape tensors", shape, inputs{valued(0, 1, 0, 0)}, inputs{valued(0, 1, 0, 0)}, true},
		{"shape tensors that differ after a zero byte", shape, inputs{valued(0, 1, 0, 0)}, inputs{valued(0, 2, 0, 0)}, false},
		{"a shape tensor that cannot be read", shape, inputs{valued(0, 1, 0, 0)}, inputs{onDevice}, false},
	}
	for _, test := range tests {
		cfg := &pb.ModelConfig{}
		if err := prototext.Unmarshal([]byte(test.config), cfg); err != nil {
			t.Fatal(err)
		}
		m := NewMatcher(cfg)
		a, b := &infer.Request{Inputs: test.a}, &infer.Request{Inputs: test.b}
		if m.Compatible(a, b) != test.want || m.Compatible(b, a) != test.want {
			t.Errorf("%s: want compatible = %v both ways", test.name, test.want)
		}
	}
}
