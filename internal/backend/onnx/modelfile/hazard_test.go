package modelfile

import (
	"slices"
	"strings"
	"testing"

	"neso/internal/pb/onnxpb"
	"neso/internal/tensor"
)

func typed(name string, dataType int32) *onnxpb.Value {
	return &onnxpb.Value{Name: &name, Type: &onnxpb.Type{TensorType: &onnxpb.TensorType{ElemType: &dataType, Shape: &onnxpb.Shape{}}}}
}

func shaped(name string, dims ...int64) *onnxpb.Value {
	value := typed(name, floatElements)
	for _, size := range dims {
		shape := value.GetType().GetTensorType().GetShape()
		shape.Dim = append(shape.Dim, &onnxpb.Shape_Dimension{DimValue: &size})
	}
	return value
}

func list(name string, values ...int64) *onnxpb.Attribute {
	return &onnxpb.Attribute{Name: &name, Ints: values}
}

func int64s(name string, elements ...int64) *onnxpb.Tensor {
	return &onnxpb.Tensor{Name: &name, DataType: new(int32(int64Elements)), Dims: []int64{int64(len(elements))}, RawData: tensor.AsBytes(elements)}
}

func number(name string, value int64) *onnxpb.Attribute {
	return &onnxpb.Attribute{Name: &name, I: &value}
}

func TestHazard(t *testing.T) {
	const divides, int8Elements = "Div may divide an integer by zero", 3
	short := int64s("short", 1)
	short.Dims = []int64{1000}
	body := func(text string) *onnxpb.Attribute { return &onnxpb.Attribute{G: &onnxpb.Graph{Node: nodes(text)}} }
	for _, c := range []struct {
		name, graph string
		attribute   *onnxpb.Attribute // of the first node
		domain      string            // of the first node
		function    string            // the body of F
		want        string
	}{
		{name: "floats", graph: "y Div f f"},
		{name: "floats, far from their inputs", graph: "e Gather w n; s Sub e e; p Pow s two; y Div p unknown"},
		{name: "a mask cast to floats", graph: "m Cast n; s ReduceSum m; y Div s s", attribute: number("to", 1)},
		{name: "floats cast to integers", graph: "m Cast f; y Div m m", attribute: number("to", int64Elements), want: divides},
		{name: "by a request", graph: "y Div two n", want: divides},
		{name: "a remainder", graph: "y Mod two n", want: "Mod may divide"},
		{name: "by a shape", graph: "s Shape f; y Div two s", want: divides},
		{name: "of unknown types", graph: "u OptionalGetElement f; y Div u u", want: divides},
		{name: "a shape by a constant", graph: "s Shape f; u Unsqueeze two; y Div s u"},
		{name: "by a listed constant", graph: "y Div n listed"},
		{name: "by a Constant", graph: "c Constant; y Div n c", attribute: &onnxpb.Attribute{Name: new("value"), T: int64s("", 12)}},
		{name: "by a Constant of 0", graph: "c Constant; y Div n c", attribute: number("value_int", 0), want: divides},
		{name: "by a widened constant", graph: "c Cast two; y Div n c", attribute: number("to", int64Elements)},
		{name: "by a narrowed constant", graph: "c Cast two; y Div n c", attribute: number("to", int8Elements), want: divides},
		{name: "by a constant with a 0", graph: "y Div n zero", want: divides},
		{name: "by -1", graph: "y Div n minus", want: divides},
		{name: "by a constant too long to read", graph: "y Div n long", want: divides},
		{name: "by an optional input", graph: "y Div n optional", want: divides},
		{name: "in a branch", graph: "y If n", attribute: body("o Div two n"), want: divides},
		{name: "harmlessly in a branch", graph: "y If n", attribute: body("o Div n two; p Div f f")},
		{name: "in a function", graph: "y F f", function: "o Div a b", want: divides},
		{name: "harmlessly in a function", graph: "y F f", function: "r Sqrt b; o Div a r"},
		{name: "a function that calls itself", graph: "y F f", function: "o F a", want: "circle of calls"},
		{name: "sized by shapes", graph: "s Shape n; y Expand f s"},
		{name: "sized by values", graph: "s Abs n; y Expand f s", want: "how much memory its Expand takes"},
		{name: "an unchecked index", graph: "y Trilu f n", want: "Trilu does not check"},
		{name: "an unlisted operator", graph: "y LSTM f w w", want: "'LSTM' is not known to check"},
		{name: "a listed name in another domain", graph: "y Relu f", domain: "com.microsoft", want: "'com.microsoft.Relu' is not known"},
		{name: "a fusion", graph: "y BiasGelu f w", domain: "com.microsoft"},
		{name: "unlisted in a branch", graph: "y If n", attribute: body("o RoiAlign f f two"), want: "'RoiAlign' is not known"},
		{name: "unlisted in a function", graph: "y F f", function: "o STFT a", want: "'STFT' is not known"},
		{name: "a function that a kernel may hide", graph: "y F f", domain: "com.microsoft", function: "o Relu a", want: "is not known"},
		{name: "split by a constant", graph: "y Split f two"},
		{name: "split by shapes", graph: "s Shape f; y Split f s", want: "Split does not check"},
		{name: "quantised weights", graph: "d DequantizeLinear w w; y Conv f d"},
		{name: "a bias from a request", graph: "y Conv f w f", want: "Conv does not check"},
		{name: "gathered in batches", graph: "y GatherND f n", attribute: number("batch_dims", 1), want: "does not compare the batches"},
		{name: "squeezed blindly", graph: "s Squeeze f; r Relu s; y Conv r w", want: "dimensions in a result of Squeeze"},
		{name: "squeezed by axis", graph: "s Squeeze f two; y Conv s w"},
		{name: "reshaped by a request", graph: "s Reshape f n; y MaxPool s", want: "dimensions in a result of Reshape"},
		{name: "two vectors", graph: "y MatMul f f", want: "vectors of different lengths"},
		{name: "a matrix and a vector", graph: "m Flatten f; s Mul w m; r Softmax s; y MatMul r f"},
		{name: "scales of opset 10", graph: "y Resize f f", want: "memory its Resize takes"},
		{name: "a loop in place", graph: "y Loop n two f", attribute: body("o Neg f")},
		{name: "a scan output", graph: "y Loop n two", attribute: body("o Neg f"), want: "memory its Loop takes"},
		{name: "a scan output of fixed length", graph: "y Loop two two", attribute: body("o Neg f")},
		{name: "a growing state", graph: "y Loop n two f", attribute: body("o Concat f f"), want: "memory its Loop takes"},
		{name: "emptied by a caller", graph: "y F f", function: "o LRN a", want: "LRN may crash on an empty"},
		{name: "emptied in a branch", graph: "c If n; y LRN c", attribute: body("o Slice f n n"), want: "empty result of If"},
		{name: "a classifier's label", graph: "y ArrayFeatureExtractor w two", domain: "ai.onnx.ml"},
		{name: "an index found by ArgMax", graph: "i ArgMax f; y Trilu f i"},
		{name: "emptied within", graph: "c Compress f n; r Relu c; y GRU r w", want: "GRU may crash on an empty result of Compress"},
		{name: "a slice of weights", graph: "s Shape n; c Slice w two s; y Einsum f c"},
		{name: "a stride of 0", graph: "y Conv f w", attribute: &onnxpb.Attribute{Name: new("strides"), Ints: []int64{1, 0}}, want: "strides of its 'Conv' is 0"},
		{name: "a short tensor", graph: "c Constant; y Reshape f c", attribute: &onnxpb.Attribute{T: short}, want: "'short' does not fit its shape"},
		{name: "a window on any image", graph: "y MaxPool image", attribute: list("kernel_shape", 1, 2), want: "MaxPool may crash on a small image"},
		{name: "a window on a fixed image", graph: "y MaxPool fixed", attribute: list("kernel_shape", 2, 2)},
		{name: "an output shape for any image", graph: "y ConvTranspose image w", attribute: list("output_shape", 9, 9), want: "small image"},
		{name: "an output shape for a fixed image", graph: "y ConvTranspose fixed w", attribute: list("output_shape", 9, 9)},
		{name: "integer weights from a request", graph: "y MatMulInteger image image", want: "MatMulInteger does not check"},
		{name: "any rank", graph: "y Conv shapeless w", want: "an input with no declared shape"},
		{name: "a sound group", graph: "y Conv f w", attribute: number("group", 32)},
	} {
		long := make([]int64, maxKept)
		for i := range long {
			long[i] = 1
		}
		model := &onnxpb.Model{IrVersion: new(int64(10)), Graph: &onnxpb.Graph{
			Node: nodes(c.graph),
			Input: []*onnxpb.Value{
				typed("f", floatElements), typed("n", int64Elements), typed("optional", int64Elements),
				shaped("image", 1, 3, -1, -1), shaped("fixed", -1, 3, 8, 8),
				{Name: new("shapeless")},
			},
			Initializer: []*onnxpb.Tensor{
				int64s("two", 2), int64s("zero", 2, 0), int64s("minus", -1), int64s("optional", 2), int64s("long", long...),
				{Name: new("listed"), DataType: new(int32(int32Elements)), Int32Data: []int32{3}},
				{Name: new("w"), DataType: new(int32(floatElements))},
			},
		}}
		model.Graph.Node[0].Domain = &c.domain
		if c.attribute != nil {
			model.Graph.Node[0].Attribute = []*onnxpb.Attribute{c.attribute}
		}
		if c.function != "" {
			model.Functions = []*onnxpb.Function{{Name: new("F"), Node: nodes(c.function)}}
			for _, node := range slices.Concat(model.GetGraph().GetNode(), model.GetFunctions()[0].GetNode()) {
				if node.GetOpType() == "F" && node.GetDomain() == "" {
					node.Domain = new("local")
				}
			}
		}
		outline, err := outlineOf(t, encode(t, model))
		if got := Hazard(outline); err != nil || !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%s: got %q, %v; want %q", c.name, got, err, c.want)
		}
	}
}

func TestALargeIntegerTensorMustFitItsShape(t *testing.T) {
	for declared, want := range map[int64]bool{100: false, 1 << 30: true} {
		shape := int64s("shape", make([]int64, 100)...)
		shape.Dims = []int64{declared}
		outline, err := outlineOf(t, encode(t, &onnxpb.Model{Graph: &onnxpb.Graph{Initializer: []*onnxpb.Tensor{shape}}}))
		if err != nil || misshapen(outline.GetGraph().GetInitializer()[0]) != want {
			t.Errorf("100 elements declared as %d: want misshapen %t; error %v", declared, want, err)
		}
	}
}
