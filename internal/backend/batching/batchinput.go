package batching

import (
	"math"
	"slices"

	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/tensor"
)

// addBatchInputs appends the tensors that tell a model where each request lies
// in a ragged input.
func (m *Merger) addBatchInputs(group []member) error {
	for _, spec := range m.cfg.GetBatchInput() {
		input, err := m.batchInput(group, spec)
		if err != nil {
			return err
		}
		for _, name := range spec.GetTargetName() {
			input.Name = name
			m.inputs = append(m.inputs, input)
		}
	}
	return nil
}

func (m *Merger) batchInput(group []member, spec *pb.BatchInput) (tensor.Tensor, error) {
	const elementSize = 4 // INT32 or FP32
	source := spec.GetSourceInput()[0]
	input := tensor.Tensor{Type: tensor.DataType(spec.GetDataType())}
	var values []int64
	input.Shape, values = m.describe(group, spec.GetKind(), source)
	input.Data = m.scratch.take(int(elementCount(&input)) * elementSize)
	clear(input.Data)

	for i, value := range values {
		exact := value <= math.MaxInt32
		if input.Type == tensor.FP32 {
			tensor.View[float32](input.Data)[i] = float32(value)
			exact = int64(float32(value)) == value
		} else {
			tensor.View[int32](input.Data)[i] = int32(value)
		}
		if !exact {
			return tensor.Tensor{}, infer.Invalidf(
				"model %s: input %s has a size of %d, which its %v batch_input cannot hold as %v; send a smaller tensor",
				m.model, infer.Quote(source), value, spec.GetKind(), input.Type)
		}
	}
	return input, nil
}

// describe returns the shape and values of a batch input. Counts are of whole
// requests, as in Triton, and item shapes are of rows.
func (m *Merger) describe(group []member, kind pb.BatchInput_Kind, source string) (tensor.Shape, []int64) {
	if kind == pb.BatchInput_BATCH_ITEM_SHAPE || kind == pb.BatchInput_BATCH_ITEM_SHAPE_FLATTEN {
		values, rank := m.itemShapes(group, source)
		if kind == pb.BatchInput_BATCH_ITEM_SHAPE {
			return tensor.Shape{int64(totalRows(group)), int64(rank)}, values
		}
		return tensor.Shape{int64(len(values))}, values
	}

	values := make([]int64, 0, len(group)+1)
	if kind == pb.BatchInput_BATCH_ACCUMULATED_ELEMENT_COUNT_WITH_ZERO {
		values = append(values, 0)
	}
	accumulate := kind == pb.BatchInput_BATCH_ACCUMULATED_ELEMENT_COUNT || kind == pb.BatchInput_BATCH_ACCUMULATED_ELEMENT_COUNT_WITH_ZERO
	for i := range group {
		count := elementCount(tensor.Find(group[i].request.Inputs, source))
		if accumulate && len(values) > 0 {
			count += values[len(values)-1]
		}
		values = append(values, count)
	}
	if kind == pb.BatchInput_BATCH_MAX_ELEMENT_COUNT_AS_SHAPE {
		return tensor.Shape{slices.Max(values)}, nil
	}
	return tensor.Shape{int64(len(values))}, values
}

// itemShapes lists the shape of every row of an input. Where an optional input
// is absent, the dimensions are zero.
func (m *Merger) itemShapes(group []member, source string) (values []int64, rank int) {
	for _, spec := range m.cfg.GetInput() {
		if spec.GetName() == source {
			rank = len(modelDims(spec))
		}
	}
	values = make([]int64, totalRows(group)*rank)
	rest := values
	for i := range group {
		input := tensor.Find(group[i].request.Inputs, source)
		for range group[i].request.Rows {
			if input != nil {
				copy(rest, input.Shape[len(input.Shape)-rank:])
			}
			rest = rest[rank:]
		}
	}
	return values, rank
}

type declaredTensor interface {
	GetDims() []int64
	GetReshape() *pb.ModelTensorReshape
}

// modelDims returns a tensor's dimensions as the model sees them, less the batch dimension.
func modelDims(spec declaredTensor) []int64 {
	if reshape := spec.GetReshape(); reshape != nil {
		return reshape.GetShape()
	}
	return spec.GetDims()
}
