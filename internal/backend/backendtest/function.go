package backendtest

import (
	"cmp"

	"neso/internal/tensor"
)

// Columns is the width of every sound input.
const Columns = 3

// A Function is what the model under test computes, from FP32 inputs of Columns values a row.
type Function struct {
	// Config has a max_batch_size of 8 at least.
	Config  string
	Inputs  []string
	Outputs [2]string
	// Answer returns those outputs, to the last bit.
	Answer func(inputs []tensor.Tensor) [2]tensor.Tensor
}

func (s Subject) function() *Function { return cmp.Or(s.Function, &sumAndDifference) }

var sumAndDifference = Function{
	Config: `max_batch_size: 8
input [{ name: "A" data_type: TYPE_FP32 dims: -1 }, { name: "B" data_type: TYPE_FP32 dims: -1 }]
output [{ name: "SUM" data_type: TYPE_FP32 dims: -1 }, { name: "DIFFERENCE" data_type: TYPE_FP32 dims: -1 }]`,
	Inputs: []string{InputA, InputB}, Outputs: [2]string{Sum, Difference},
	Answer: func(inputs []tensor.Tensor) [2]tensor.Tensor {
		shape, first := inputs[0].Shape, tensor.View[float32](inputs[0].Data)[0]
		return [2]tensor.Tensor{counting(Sum, shape, first, 3), counting(Difference, shape, first, -1)}
	},
}
