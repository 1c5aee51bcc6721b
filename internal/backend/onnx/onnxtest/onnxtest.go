// Package onnxtest gives Go tests small ONNX models, and the real runtime to run them.
package onnxtest

import (
	"google.golang.org/protobuf/proto"

	"neso/internal/backend/backendtest"
	"neso/internal/backend/kit"
	"neso/internal/backend/onnx"
	"neso/internal/pb/onnxpb"
	"neso/internal/tensor"
)

const floatElements = 1 // TensorProto.FLOAT

// Options returns backend options that use the runtime in the user's cache, and
// install it there if need be.
func Options() kit.Options { return backendtest.Options(&onnx.Definition, 2) }

// AddSub returns SUM = A + B and DIFFERENCE = A - B, all FP32 [-1,-1].
func AddSub() []byte {
	return encode(&onnxpb.Graph{
		Node:   []*onnxpb.Node{node("Add", "SUM", "A", "B"), node("Sub", "DIFFERENCE", "A", "B")},
		Input:  []*onnxpb.Value{matrix("A"), matrix("B")},
		Output: []*onnxpb.Value{matrix("SUM"), matrix("DIFFERENCE")},
	})
}

// Rotate returns Y = X with each row's elements moved one place to the right, both
// FP32 [-1,-1]. It does so with a matrix of width by width weights.
func Rotate(width int) []byte {
	weights := make([]float32, width*width)
	for row := range width {
		weights[row*width+(row+1)%width] = 1
	}
	return encode(&onnxpb.Graph{
		Node: []*onnxpb.Node{node("MatMul", "Y", "X", "W")},
		Initializer: []*onnxpb.Tensor{{
			Name: new("W"), DataType: new(int32(floatElements)), Dims: []int64{int64(width), int64(width)}, RawData: tensor.AsBytes(weights),
		}},
		Input:  []*onnxpb.Value{matrix("X")},
		Output: []*onnxpb.Value{matrix("Y")},
	})
}

// PassThrough returns its inputs A and B as they are, both FP32 [-1,-1].
func PassThrough() []byte {
	return encode(&onnxpb.Graph{Input: []*onnxpb.Value{matrix("A"), matrix("B")}, Output: []*onnxpb.Value{matrix("A"), matrix("B")}})
}

// Noise returns Y = random numbers in the shape of X, both FP32 [-1,-1].
func Noise() []byte {
	return encode(&onnxpb.Graph{
		Node: []*onnxpb.Node{node("RandomUniformLike", "Y", "X")}, Input: []*onnxpb.Value{matrix("X")}, Output: []*onnxpb.Value{matrix("Y")},
	})
}

func node(operator, output string, inputs ...string) *onnxpb.Node {
	return &onnxpb.Node{OpType: &operator, Input: inputs, Output: []string{output}}
}

func matrix(name string) *onnxpb.Value {
	return &onnxpb.Value{Name: &name, Type: &onnxpb.Type{TensorType: &onnxpb.TensorType{
		ElemType: new(int32(floatElements)),
		Shape:    &onnxpb.Shape{Dim: []*onnxpb.Shape_Dimension{{}, {}}},
	}}}
}

func encode(graph *onnxpb.Graph) []byte {
	graph.Name = new("test")
	file, err := proto.Marshal(&onnxpb.Model{
		IrVersion: new(int64(10)), Graph: graph, OpsetImport: []*onnxpb.OperatorSet{{Version: new(int64(21))}},
	})
	if err != nil {
		panic(err)
	}
	return file
}
