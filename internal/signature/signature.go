// Package signature stands between a model's clients and its backend. It checks
// requests against the configuration, and converts tensors between the shapes
// that clients see and those that the model has.
package signature

import (
	"slices"
	"strings"

	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/tensor"
)

// A Signature is the inputs and outputs of one model version. It is immutable.
type Signature struct {
	model           string // quoted, for messages
	maxRows         int64  // 0 if the model does not batch
	inputs, outputs ports
}

type ports []port

type port struct {
	name     string
	dataType tensor.DataType
	// shape is what clients see, and modelShape what the model has, or nil if they
	// are the same. Both begin with the batch dimension if batched is set.
	shape, modelShape tensor.Shape
	batched           bool
	optional          bool
	labels            []string
}

// New returns the signature of a valid configuration. labels is by output name.
func New(cfg *pb.ModelConfig, labels map[string][]string) *Signature {
	s := &Signature{model: infer.Quote(cfg.GetName()), maxRows: int64(cfg.GetMaxBatchSize())}
	for _, input := range cfg.GetInput() {
		p := s.newPort(input)
		p.optional = input.GetOptional()
		s.inputs = append(s.inputs, p)
	}
	for _, output := range cfg.GetOutput() {
		p := s.newPort(output)
		p.labels = labels[p.name]
		s.outputs = append(s.outputs, p)
	}
	return s
}

// A declaration is an input or output in a configuration.
type declaration interface {
	GetName() string
	GetDataType() pb.DataType
	GetDims() []int64
	GetReshape() *pb.ModelTensorReshape
	GetIsShapeTensor() bool
}

func (s *Signature) newPort(d declaration) port {
	p := port{name: d.GetName(), dataType: tensor.DataType(d.GetDataType()), batched: s.maxRows > 0 && !d.GetIsShapeTensor()}
	lead := tensor.Shape{}
	if p.batched {
		lead = tensor.Shape{tensor.Variable}
	}
	p.shape = append(slices.Clip(lead), d.GetDims()...)
	if d.GetReshape() != nil {
		p.modelShape = append(slices.Clip(lead), d.GetReshape().GetShape()...)
	}
	return p
}

// Metadata describes the tensors as clients see them.
func (s *Signature) Metadata() (inputs, outputs []*pb.ModelMetadataResponse_TensorMetadata) {
	return s.inputs.metadata(), s.outputs.metadata()
}

func (ps ports) metadata() []*pb.ModelMetadataResponse_TensorMetadata {
	list := make([]*pb.ModelMetadataResponse_TensorMetadata, len(ps))
	for i, p := range ps {
		list[i] = &pb.ModelMetadataResponse_TensorMetadata{Name: p.name, Datatype: p.dataType.String(), Shape: p.shape}
	}
	return list
}

// index returns the position of the named port, or -1. It tries hint first, as
// tensors nearly always come in the configuration's order.
func (ps ports) index(name string, hint int) int {
	if hint < len(ps) && ps[hint].name == name {
		return hint
	}
	for i := range ps {
		if ps[i].name == name {
			return i
		}
	}
	return -1
}

func (ps ports) names() string {
	quoted := make([]string, len(ps))
	for i := range ps {
		quoted[i] = infer.Quote(ps[i].name)
	}
	return strings.Join(quoted, ", ")
}

// reshape carries the variable dimensions of an instance of from over to to, in
// order. A valid configuration has as many in each.
func reshape(actual, from, to tensor.Shape) tensor.Shape {
	result, next := slices.Clone(to), 0
	for i, dim := range to {
		if dim == tensor.Variable {
			next += slices.Index(from[next:], tensor.Variable)
			result[i] = actual[next]
			next++
		}
	}
	return result
}
