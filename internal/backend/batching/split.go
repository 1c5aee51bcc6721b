package batching

import (
	"fmt"
	"slices"

	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/tensor"
)

// An outputSpec says how an output is divided among the requests: by rows,
// unless whole or scatterBy is set.
type outputSpec struct {
	name      string
	whole     bool         // it has no rows, so every request gets all of it
	scatterBy string       // the input whose shape sizes each request's share
	declared  tensor.Shape // of a share, for scatterBy
}

func outputSpecs(cfg *pb.ModelConfig) []outputSpec {
	batched := cfg.GetMaxBatchSize() > 0
	var specs []outputSpec
	for _, output := range cfg.GetOutput() {
		spec := outputSpec{name: output.GetName()}
		for _, scatter := range cfg.GetBatchOutput() {
			if slices.Contains(scatter.GetTargetName(), spec.name) {
				spec.scatterBy = scatter.GetSourceInput()[0]
				if batched {
					spec.declared = tensor.Shape{tensor.Variable}
				}
				spec.declared = append(spec.declared, modelDims(output)...)
			}
		}
		spec.whole = spec.scatterBy == "" && (!batched || output.GetIsShapeTensor())
		specs = append(specs, spec)
	}
	for _, state := range cfg.GetSequenceBatching().GetState() {
		if !slices.ContainsFunc(specs, func(spec outputSpec) bool { return spec.name == state.GetOutputName() }) {
			specs = append(specs, outputSpec{name: state.GetOutputName(), whole: !batched})
		}
	}
	return specs
}

// split gives each member a reference to its share of the outputs that it wants.
// An output that cannot be divided fails only the members that want it.
func (m *Merger) split(group []member, outputs []tensor.Tensor) {
	room := make([]tensor.Tensor, len(group)*len(outputs))
	for i := range group {
		group[i].outputs, room = room[:0:len(outputs)], room[len(outputs):]
	}
	for i, spec := range m.wanted {
		output := &outputs[i]
		output.Name = spec.name
		var err error
		if output.OnDevice() {
			err = m.divideOnDevice(group, spec, output)
		} else {
			err = divide(group, spec, output)
		}
		if err == nil {
			continue
		}
		err = fmt.Errorf("model %s: output %s: %w", m.model, infer.Quote(spec.name), err)
		for j := range group {
			if group[j].err == nil && group[j].request.Wants(spec.name) {
				group[j].err = err
			}
		}
	}
}

func divide(group []member, spec *outputSpec, output *tensor.Tensor) error {
	if err := output.Check(); err != nil {
		return err
	}
	switch {
	case spec.whole:
		for i := range group {
			group[i].give(output, output.Shape, output.Data)
		}
		return nil
	case spec.scatterBy != "":
		return scatter(group, spec, output)
	default:
		return splitRows(group, output)
	}
}

func splitRows(group []member, output *tensor.Tensor) error {
	if rows := totalRows(group); len(output.Shape) == 0 || output.Shape[0] != int64(rows) {
		return fmt.Errorf("the model gave shape %v for a batch of %d rows, so each caller's rows cannot be told apart; "+
			"make the batch its first dimension, list it in batch_output, or set max_batch_size: 0", output.Shape, rows)
	}
	perRow, _ := output.Shape[1:].Elements()
	shape, rest := output.Shape, output.Data
	for i := range group {
		rows := group[i].request.Rows
		var data []byte
		data, rest = cut(rest, output.Type, int64(rows)*perRow)
		shape = withRows(shape, rows) // neighbours of one size share a shape
		group[i].give(output, shape, data)
	}
	return nil
}

// scatter reads output as flat. A request's share has the declared shape, with
// each variable dimension taken from the same place in the request's input.
func scatter(group []member, spec *outputSpec, output *tensor.Tensor) error {
	shapes := make([]tensor.Shape, len(group))
	total := elementCount(output)
	left := total
	for i := range group {
		source := tensor.Find(group[i].request.Inputs, spec.scatterBy)
		if source == nil {
			return infer.Invalidf("its shape comes from input %s; send that input, or do not ask for this output", infer.Quote(spec.scatterBy))
		}
		shapes[i] = slices.Clone(spec.declared)
		for axis, dim := range spec.declared {
			if dim == tensor.Variable && axis < len(source.Shape) {
				shapes[i][axis] = source.Shape[axis]
			}
		}
		count, ok := shapes[i].Elements()
		if !ok {
			return fmt.Errorf("its shape %v cannot be filled in from the shape %v of input %s; give it no variable dimension that the input lacks",
				spec.declared, source.Shape, infer.Quote(spec.scatterBy))
		}
		left = max(left-count, -1)
	}
	if left != 0 {
		return fmt.Errorf("the model gave %d elements, which is not what the shapes of input %s add up to with the output's shape %v; correct its dims or its batch_output",
			total, infer.Quote(spec.scatterBy), spec.declared)
	}
	rest := output.Data
	for i, shape := range shapes {
		count, _ := shape.Elements()
		var data []byte
		data, rest = cut(rest, output.Type, count)
		group[i].give(output, shape, data)
	}
	return nil
}

// cut splits the first count elements off data, which must have that many.
func cut(data []byte, dataType tensor.DataType, count int64) (first, rest []byte) {
	if dataType != tensor.Bytes {
		size := int(count) * dataType.Size()
		return data[:size], data[size:]
	}
	rest = data
	for range count {
		_, rest, _ = tensor.CutString(rest)
	}
	return data[:len(data)-len(rest)], rest
}

// give adds a part of output to the response, if the request wants it. The
// part has no spare capacity, so that an append cannot reach a neighbour's rows.
func (mb *member) give(output *tensor.Tensor, shape tensor.Shape, data []byte) {
	if mb.request.Wants(output.Name) {
		output.Retain()
		mb.outputs = append(mb.outputs, tensor.Tensor{Name: output.Name, Type: output.Type, Shape: shape, Data: slices.Clip(data), Block: output.Block})
	}
}
