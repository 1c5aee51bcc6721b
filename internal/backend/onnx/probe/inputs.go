package probe

import (
	"encoding/binary"
	"iter"
	"math"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"neso/internal/backend"
	"neso/internal/config"
	"neso/internal/pb"
	"neso/internal/tensor"
)

// maxElements bounds a generated input.
const maxElements = 1 << 26

// A sizing chooses the variable dimensions of the inputs.
type sizing struct {
	batch, length int64
	// For inputs of four dimensions or more.
	channels, side int64
	// mask is a mask's length, which in a decoder covers the cache and the new tokens.
	mask int64
}

var sizings = []sizing{
	{batch: 2, length: 8, channels: 3, side: 64, mask: 8},
	{batch: 1, length: 8, channels: 3, side: 224, mask: 8},
	{batch: 1, length: 8, channels: 8, side: 8, mask: 16},
	{batch: 1, length: 1, channels: 1, side: 1, mask: 2},
	{batch: 1, length: 1, channels: 1, side: 32, mask: 1},
	{batch: 1, length: 1, channels: 1, side: 1, mask: 1},
	{batch: 1, length: 512, channels: 4, side: 64, mask: 512},
}

// A filling chooses the elements.
type filling int

const (
	varied   filling = iota // floats of both signs, small positive integers, true
	positive                // floats below one, the integer one, false
	zeros
)

// candidates yields groups of inputs, the likeliest first. A group's members
// differ in their elements, so that between them they take more of a graph's branches.
func candidates(inputs []config.TensorSpec, spec backend.Spec) iter.Seq[[][]tensor.Tensor] {
	return func(yield func([][]tensor.Tensor) bool) {
		if !yield(warmupSamples(spec)) {
			return
		}
		// Zeros come last, because an integer division by zero ends the process.
		for _, fillings := range [][]filling{{varied, positive}, {zeros}} {
			for _, sizes := range sizings {
				var group [][]tensor.Tensor
				for _, f := range fillings {
					if generated, ok := generate(inputs, spec.Config, sizes, f); ok {
						group = append(group, generated)
					}
				}
				if !yield(group) {
					return
				}
			}
		}
	}
}

func generate(inputs []config.TensorSpec, cfg *pb.ModelConfig, sizes sizing, f filling) (generated []tensor.Tensor, ok bool) {
	for i, input := range inputs {
		if input.Optional {
			continue
		}
		t := tensor.Tensor{Name: input.Name, Type: input.Type, Shape: sizes.resolve(input.Name, knownShape(input, cfg))}
		if !f.fill(&t, uint64(i)) {
			return nil, false
		}
		generated = append(generated, t)
	}
	return generated, true
}

// knownShape adds what the configuration says of an input to what the file says.
func knownShape(input config.TensorSpec, cfg *pb.ModelConfig) tensor.Shape {
	declared := declaration(cfg, input.Name)
	shape := modelShape(cfg, declared, declared.GetDims(), tensor.Variable)
	switch {
	case input.AnyRank && declared == nil:
		return tensor.Shape{tensor.Variable, tensor.Variable}
	case input.AnyRank:
		return shape
	case declared == nil || len(shape) != len(input.Shape):
		return input.Shape
	}
	for axis, size := range input.Shape {
		if size != tensor.Variable {
			shape[axis] = size
		}
	}
	return shape
}

func declaration(cfg *pb.ModelConfig, name string) *pb.ModelInput {
	for _, input := range cfg.GetInput() {
		if input.GetName() == name {
			return input
		}
	}
	return nil
}

// modelShape returns the shape in which the model gets rows of a request's dims.
func modelShape(cfg *pb.ModelConfig, declared *pb.ModelInput, dims []int64, rows int64) tensor.Shape {
	shape := slices.Clone(dims)
	if reshape := declared.GetReshape(); reshape != nil {
		// Variable dimensions keep their order.
		var variable []int64
		for axis, size := range declared.GetDims() {
			if size == tensor.Variable && axis < len(dims) {
				variable = append(variable, dims[axis])
			}
		}
		shape = slices.Clone(reshape.GetShape())
		for axis, size := range shape {
			if size == tensor.Variable && len(variable) > 0 {
				shape[axis], variable = variable[0], variable[1:]
			}
		}
	}
	if cfg.GetMaxBatchSize() > 0 && !declared.GetIsShapeTensor() && !declared.GetAllowRaggedBatch() {
		return slices.Insert(shape, 0, rows)
	}
	return shape
}

func (s sizing) resolve(name string, declared tensor.Shape) tensor.Shape {
	shape := slices.Clone(declared)
	for axis, size := range shape {
		switch {
		case size != tensor.Variable:
		case axis == 0:
			shape[axis] = s.batch
		case axis == len(shape)-1 && strings.Contains(name, "mask"):
			shape[axis] = s.mask
		case len(shape) < 4:
			shape[axis] = s.length
		case axis == 1:
			shape[axis] = s.channels
		default:
			shape[axis] = s.side
		}
	}
	return shape
}

// fill gives t its elements, the same ones for the same seed, unless it is too large.
func (f filling) fill(t *tensor.Tensor, seed uint64) bool {
	count, ok := t.Shape.Elements()
	if !ok || count > maxElements || !t.Type.Valid() {
		return false
	}
	random := rand.New(rand.NewPCG(seed, uint64(f)))
	// By their names, these take only 0 and 1.
	flags := strings.Contains(t.Name, "mask") || strings.Contains(t.Name, "type") || strings.Contains(t.Name, "segment")
	t.Data = make([]byte, 0, count*int64(t.Type.Size())+8)
	for range count {
		var float float32
		var integer uint64
		switch f {
		case varied:
			float, integer = 2*random.Float32()-1, 1+random.Uint64N(7)
			if flags || t.Type == tensor.Bool {
				float, integer = 1, 1
			}
		case positive:
			if float = 0.25 + random.Float32()/2; t.Type != tensor.Bool {
				integer = 1
			}
		case zeros:
		}
		t.Data = appendElement(t.Data, t.Type, float, integer)
	}
	return true
}

func appendElement(data []byte, dataType tensor.DataType, float float32, integer uint64) []byte {
	bits := integer
	switch dataType {
	case tensor.Bytes:
		return tensor.AppendString(data, strconv.FormatUint(integer, 10))
	case tensor.FP16:
		bits = uint64(tensor.ToFP16(float))
	case tensor.BF16:
		bits = uint64(tensor.ToBF16(float))
	case tensor.FP32:
		bits = uint64(math.Float32bits(float))
	case tensor.FP64:
		bits = math.Float64bits(float64(float))
	}
	return binary.LittleEndian.AppendUint64(data, bits)[:len(data)+dataType.Size()]
}

// warmupSamples returns one row of each sample that can be read. A sample of
// zeros comes with a varied one of its shapes, as zeros hide most weights.
func warmupSamples(spec backend.Spec) (group [][]tensor.Tensor) {
	for _, sample := range spec.Config.GetModelWarmup() {
		for _, asWritten := range []bool{true, false} {
			if inputs, ok := warmupSample(spec, sample, asWritten); ok {
				group = append(group, inputs)
			}
		}
	}
	return group
}

func warmupSample(spec backend.Spec, sample *pb.ModelWarmup, asWritten bool) (inputs []tensor.Tensor, ok bool) {
	for name, given := range sample.GetInputs() {
		shape := modelShape(spec.Config, declaration(spec.Config, name), given.GetDims(), 1)
		t := tensor.Tensor{Name: name, Type: tensor.DataType(given.GetDataType()), Shape: shape}
		f := varied
		if asWritten && given.GetZeroData() {
			f = zeros
		}
		if !f.fill(&t, uint64(len(name))) {
			return nil, false
		}
		if file := given.GetInputDataFile(); file != "" {
			data, err := config.ReadFile(spec.Dir, filepath.Join("warmup", file))
			if t.Type != tensor.Bytes {
				data = data[:min(len(data), len(t.Data))] // the file may be longer
			}
			if t.Data = data; err != nil || t.Check() != nil {
				return nil, false
			}
		}
		inputs = append(inputs, t)
	}
	return inputs, sample.GetBatchSize() > 0
}
