// Package demo makes the example that `neso demo` serves: an ONNX model that names
// the colour nearest to an RGB value.
package demo

import (
	"os"
	"path/filepath"
)

// Model is the example's name.
const Model = "colors"

// Request is the body of an inference request, to which the answer is orange and navy.
const Request = `{"inputs": [{"name": "rgb", "datatype": "UINT8", "shape": [2, 3], "data": [[250, 150, 20], [10, 20, 120]]}]}`

const config = `backend: "onnxruntime"
max_batch_size: 64
dynamic_batching {}

input { name: "rgb" data_type: TYPE_UINT8 dims: [3] }
output { name: "name" data_type: TYPE_STRING dims: [1] }
output { name: "confidence" data_type: TYPE_FP32 dims: [1] }
`

// The values are those of CSS.
var palette = []struct {
	name string
	rgb  [3]float32
}{
	{"black", [3]float32{0, 0, 0}},
	{"gray", [3]float32{128, 128, 128}},
	{"silver", [3]float32{192, 192, 192}},
	{"white", [3]float32{255, 255, 255}},
	{"red", [3]float32{255, 0, 0}},
	{"maroon", [3]float32{128, 0, 0}},
	{"pink", [3]float32{255, 192, 203}},
	{"orange", [3]float32{255, 165, 0}},
	{"yellow", [3]float32{255, 255, 0}},
	{"olive", [3]float32{128, 128, 0}},
	{"lime", [3]float32{0, 255, 0}},
	{"green", [3]float32{0, 128, 0}},
	{"cyan", [3]float32{0, 255, 255}},
	{"teal", [3]float32{0, 128, 128}},
	{"blue", [3]float32{0, 0, 255}},
	{"navy", [3]float32{0, 0, 128}},
	{"magenta", [3]float32{255, 0, 255}},
	{"purple", [3]float32{128, 0, 128}},
}

// Write puts the example in a model repository.
func Write(repository string) error {
	dir := filepath.Join(repository, Model)
	if err := os.MkdirAll(filepath.Join(dir, "1"), 0o755); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(dir, "config.pbtxt"), []byte(config), 0o644); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, "1", "model.onnx"), classifier(), 0o644)
}

// classifier is a softmax over -|x-c|²/t for each colour c. The |x|² in that is the
// same for all of them and cancels, which leaves one linear layer: (2c·x - |c|²)/t.
func classifier() message {
	const temperature = 4000
	var names []string
	var weights, biases []float32
	for _, color := range palette {
		var bias float32
		for _, channel := range color.rgb {
			weights = append(weights, 2*channel/temperature)
			bias -= channel * channel / temperature
		}
		names, biases = append(names, color.name), append(biases, bias)
	}
	return model(Model,
		input("rgb", typeUint8, 3),
		floats("weights", weights, len(palette), 3),
		floats("biases", biases, len(palette)),
		texts("names", names),
		node("Cast", []string{"rgb"}, "x", intAttribute("to", typeFloat)),
		node("Gemm", []string{"x", "weights", "biases"}, "scores", intAttribute("transB", 1)),
		node("Softmax", []string{"scores"}, "probabilities"),
		node("ArgMax", []string{"scores"}, "best", intAttribute("axis", 1)),
		node("Gather", []string{"names", "best"}, "name"),
		node("GatherElements", []string{"probabilities", "best"}, "confidence", intAttribute("axis", 1)),
		output("name", typeString, 1),
		output("confidence", typeFloat, 1),
	)
}
