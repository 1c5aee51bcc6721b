package openvino

import (
	"context"
	"slices"

	ov "neso/internal/native/openvino"
	"neso/internal/tensor"
)

// shortfall returns the rows of a batch and the rows that the graph needs, or zeros if it takes any number.
func (p ports) shortfall(inputs []tensor.Tensor) (rows, full int64) {
	if p.Rows == 0 || len(inputs) == 0 || len(inputs[0].Shape) == 0 {
		return 0, 0
	}
	return inputs[0].Shape[0], p.Rows
}

// runPadded fills a batch that is too small for the graph, and drops the extra answers.
func (p ports) runPadded(ctx context.Context, request *ov.Request, inputs []tensor.Tensor, outputs []string) ([]tensor.Tensor, error) {
	rows, full := p.shortfall(inputs)
	if rows >= full {
		return request.Run(ctx, inputs, outputs)
	}
	inputs = slices.Clone(inputs)
	resizeAll(inputs, rows, full)
	results, err := request.Run(ctx, inputs, outputs)
	resizeAll(results, full, rows)
	return results, err
}

// resizeAll gives the tensors that have from rows another number, by dropping the
// last or by adding zeros. It does not write to their bytes.
func resizeAll(tensors []tensor.Tensor, from, to int64) {
	for i, t := range tensors {
		if len(t.Shape) == 0 || t.Shape[0] != from {
			continue
		}
		perRow, _ := t.Shape[1:].Elements()
		elementSize := int64(t.Type.Size())
		if t.Type == tensor.Bytes {
			elementSize = 4 // an empty string's length
		}
		switch {
		case to > from:
			t.Data = slices.Concat(t.Data, make([]byte, (to-from)*perRow*elementSize))
		case t.Type == tensor.Bytes:
			rest := t.Data
			for range to * perRow {
				_, rest, _ = tensor.CutString(rest)
			}
			t.Data = t.Data[:len(t.Data)-len(rest)]
		default:
			t.Data = t.Data[:to*perRow*elementSize]
		}
		t.Shape = append(tensor.Shape{to}, t.Shape[1:]...)
		tensors[i] = t
	}
}
