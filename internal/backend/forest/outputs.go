package forest

import (
	"slices"

	"neso/internal/backend/forest/flat"
	"neso/internal/config"
	"neso/internal/pb"
	"neso/internal/tensor"
)

// FIL's tensors.
const (
	inputName  = "input__0"
	outputName = "output__0"
	shapName   = "treeshap_output"
)

// An answer is what output__0 holds.
type answer int

const (
	scores      answer = iota
	bothSides          // 1-p and p, of a single score
	thresholded        // 1 for a score above the threshold, and otherwise 0
	bestClass
)

// chooseAnswer also returns the shape of one row's.
func chooseAnswer(f *flat.Info, s settings, declared *pb.ModelOutput) (answer, tensor.Shape) {
	targets, width := int64(len(f.Classes)), int64(f.Width())
	switch dims := modelDims(declared); {
	case s.probabilities && targets*width == 1 && len(dims) > 0 && dims[len(dims)-1] == 2:
		return bothSides, tensor.Shape{2}
	case s.probabilities || !s.classifier:
		return scores, withoutOnes(targets, width)
	case width == 1:
		return thresholded, tensor.Shape{targets}
	default:
		return bestClass, tensor.Shape{targets}
	}
}

// decide turns the scores of some rows into their answers.
func (a answer) decide(f *flat.Info, threshold float32, scores, answers []float32) {
	width := f.Width()
	for i := range len(scores) / width {
		switch own := scores[i*width:][:f.Classes[i%len(f.Classes)]]; {
		case a == bothSides:
			answers[2*i], answers[2*i+1] = 1-own[0], own[0]
		case len(own) > 1:
			answers[i] = float32(max(0, slices.Index(own, slices.Max(own))))
		case own[0] > threshold:
			answers[i] = 1
		}
	}
}

// withoutOnes keeps one dimension at least.
func withoutOnes(dims ...int64) tensor.Shape {
	if dims = slices.DeleteFunc(dims, func(dim int64) bool { return dim == 1 }); len(dims) == 0 {
		return tensor.Shape{1}
	}
	return dims
}

func findOutput(cfg *pb.ModelConfig, name string) *pb.ModelOutput {
	for _, output := range cfg.GetOutput() {
		if output.GetName() == name {
			return output
		}
	}
	return nil
}

func modelDims(output *pb.ModelOutput) tensor.Shape {
	if output.GetReshape() != nil {
		return output.GetReshape().GetShape()
	}
	return output.GetDims()
}

// An output is a tensor with a row for each of the input's.
type output struct {
	// declared is a row's shape in the configuration, and sent its shape in a response.
	declared, sent tensor.Shape
	size           int
}

// newOutput follows FIL, which takes any dims that hold a row's values, and leaves the
// dimensions of 1 out of a response: dims [ 1 ] gives the shape [rows]. It reads a
// first -1 as the rows, even in a model that batches.
func newOutput(cfg *pb.ModelConfig, name string, natural tensor.Shape) output {
	size, _ := natural.Elements()
	written, shape := findOutput(cfg, name), natural
	dims := modelDims(written)
	row := dims
	if len(dims) > 0 && dims[0] == tensor.Variable {
		row = dims[1:]
	}
	declared := natural
	if count, ok := row.Elements(); ok && count == size && len(written.GetDims()) > 0 {
		if shape, declared = row, dims; cfg.GetMaxBatchSize() == 0 {
			declared = row
		}
	}
	o := output{declared: declared, sent: shape, size: int(size)}
	if written.GetReshape() == nil {
		o.sent = slices.DeleteFunc(slices.Clone(shape), func(dim int64) bool { return dim == 1 })
	}
	return o
}

func withRows(rows int64, shape tensor.Shape) tensor.Shape {
	return append(append(make(tensor.Shape, 0, 1+len(shape)), rows), shape...)
}

func tensorSpec(name string, row tensor.Shape) config.TensorSpec {
	return config.TensorSpec{Name: name, Type: tensor.FP32, Shape: withRows(tensor.Variable, row)}
}
