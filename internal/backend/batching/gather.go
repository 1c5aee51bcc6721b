package batching

import (
	"bytes"
	"errors"
	"slices"

	"neso/internal/pb"
	"neso/internal/tensor"
)

// errUnmergeable arises only for several requests. Where it may be, the group is
// halved until its parts merge.
var errUnmergeable = errors.New("the requests' inputs cannot be merged")

// gather fills m.inputs: the configured inputs that are present, in their
// order, then a sequence model's controls and states, and then the batch inputs.
func (m *Merger) gather(group []member) error {
	for _, other := range group[1:] {
		if !slices.EqualFunc(group[0].request.Inputs, other.request.Inputs, sameName) {
			return errUnmergeable
		}
	}
	specs := m.cfg.GetInput()
	for i := range group[0].request.Inputs {
		// Inputs are in the configuration's order, less any optional ones left out.
		for len(specs) > 0 && specs[0].GetName() != group[0].request.Inputs[i].Name {
			specs = specs[1:]
		}
		var spec *pb.ModelInput // nil for a control or a state, which merge by rows
		if len(specs) > 0 {
			spec = specs[0]
		}
		merged, err := m.mergeInput(group, i, spec)
		if err != nil {
			return err
		}
		m.inputs = append(m.inputs, merged)
	}
	return m.addBatchInputs(group)
}

func sameName(a, b tensor.Tensor) bool { return a.Name == b.Name }

// mergeInput joins the index'th input of each member.
func (m *Merger) mergeInput(group []member, index int, spec *pb.ModelInput) (tensor.Tensor, error) {
	merged := group[0].request.Inputs[index]
	ragged := m.batched && spec.GetAllowRaggedBatch()
	for _, other := range group[1:] {
		if !mergeable(&merged, &other.request.Inputs[index], spec) {
			return tensor.Tensor{}, errUnmergeable
		}
	}
	if spec.GetIsShapeTensor() {
		group = group[:1] // it has no rows, and is the same in every request
	}

	switch {
	case ragged:
		var elements int64
		for i := range group {
			elements += elementCount(&group[i].request.Inputs[index])
		}
		merged.Shape = tensor.Shape{elements}
	case len(group) > 1:
		merged.Shape = withRows(merged.Shape, totalRows(group))
	}

	if resident := firstOnDevice(group, index); resident != nil {
		err := m.joinOnDevice(&merged, resident, group, index)
		return merged, err
	}
	if len(group) > 1 || !merged.Aligned() {
		merged.Data, merged.Block = m.concatenate(group, index), nil
	}
	return merged, nil
}

func mergeable(a, b *tensor.Tensor, spec *pb.ModelInput) bool {
	if spec.GetIsShapeTensor() { // which the engine has brought to the host
		return slices.Equal(a.Shape, b.Shape) && bytes.Equal(a.Data, b.Data)
	}
	return spec.GetAllowRaggedBatch() || slices.Equal(a.Shape[1:], b.Shape[1:])
}

// concatenate serves BYTES too, whose elements carry their own lengths.
func (m *Merger) concatenate(group []member, index int) []byte {
	size := 0
	for i := range group {
		size += len(group[i].request.Inputs[index].Data)
	}
	data := m.scratch.take(size)[:0]
	for i := range group {
		data = append(data, group[i].request.Inputs[index].Data...)
	}
	return data
}

// elementCount is for tensors that are known to be valid. An absent one has none.
func elementCount(t *tensor.Tensor) int64 {
	if t == nil {
		return 0
	}
	count, _ := t.Shape.Elements()
	return count
}

func totalRows(group []member) int {
	rows := 0
	for i := range group {
		rows += group[i].request.Rows
	}
	return rows
}

// withRows returns shape with its first dimension replaced, in a copy if it differs.
func withRows(shape tensor.Shape, rows int) tensor.Shape {
	if shape[0] != int64(rows) {
		shape = slices.Clone(shape)
		shape[0] = int64(rows)
	}
	return shape
}
