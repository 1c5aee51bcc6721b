package signature

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"neso/internal/tensor"
)

// maxClasses bounds the sort that one row of a request can ask for.
const maxClasses = 1_000_000

// scores reads the elements of a numeric tensor by position.
type scores struct {
	compare func(i, j int) int
	format  func(text []byte, i int) []byte
}

var scoreReaders = map[tensor.DataType]func([]byte) scores{
	tensor.Uint8: integers[uint8], tensor.Uint16: integers[uint16], tensor.Uint32: integers[uint32], tensor.Uint64: integers[uint64],
	tensor.Int8: integers[int8], tensor.Int16: integers[int16], tensor.Int32: integers[int32], tensor.Int64: integers[int64],
	tensor.FP16: floats(tensor.FromFP16),
	tensor.BF16: floats(tensor.FromBF16),
	tensor.FP32: floats(func(f float32) float32 { return f }),
	tensor.FP64: floats(func(f float64) float64 { return f }),
}

func integers[T interface {
	tensor.Element
	cmp.Ordered
}](data []byte) scores {
	values := tensor.View[T](data)
	return scores{
		compare: func(i, j int) int { return cmp.Compare(values[i], values[j]) },
		format:  func(text []byte, i int) []byte { return fmt.Append(text, values[i]) },
	}
}

func floats[T tensor.Element, F float32 | float64](widen func(T) F) func([]byte) scores {
	return func(data []byte) scores {
		values := tensor.View[T](data)
		return scores{
			// NaN is below every number, so it comes last.
			compare: func(i, j int) int { return cmp.Compare(widen(values[i]), widen(values[j])) },
			format: func(text []byte, i int) []byte {
				return strconv.AppendFloat(text, float64(widen(values[i])), 'f', 6, 64)
			},
		}
	}
}

// classify replaces each row of scores with its best classes, as
// "score:index[:label]". Equal scores keep their order.
func classify(output *tensor.Tensor, p *port, count int64) error {
	read := scoreReaders[output.Type]
	if read == nil {
		return fmt.Errorf("it is %v, and classification needs numbers", output.Type)
	}
	rows, rowShape, shape := int64(1), output.Shape, tensor.Shape{}
	if p.batched && len(rowShape) > 0 {
		rows, rowShape, shape = rowShape[0], rowShape[1:], tensor.Shape{rowShape[0]}
	}
	classes, _ := rowShape.Elements() // it is a tensor that exists
	if classes > maxClasses {
		return fmt.Errorf("it has %d classes, and the limit is %d; ask for the scores instead", classes, maxClasses)
	}
	count = min(count, classes)

	data := output.Data
	if !output.Aligned() {
		data = slices.Clone(data)
	}
	values := read(data)
	order := make([]int, classes)
	var result, text []byte
	for row := range int(rows) {
		first := row * len(order)
		for _, at := range best(order, first, int(count), values.compare) {
			class := at - first
			text = strconv.AppendInt(append(values.format(text[:0], at), ':'), int64(class), 10)
			if class < len(p.labels) && p.labels[class] != "" {
				text = append(append(text, ':'), p.labels[class]...)
			}
			result = tensor.AppendString(result, text)
		}
	}
	output.Release()
	shape = append(shape, count)
	output.Type, output.Shape, output.Data = tensor.Bytes, shape, result
	return nil
}

// best returns the positions of the count highest of the len(scratch) scores
// from first on. It sorts only the candidates, whenever they have doubled, so a
// top five costs about one comparison a class.
func best(scratch []int, first, count int, compare func(i, j int) int) []int {
	byRank := func(i, j int) int { return cmp.Or(compare(j, i), i-j) }
	candidates, threshold := scratch[:0], -1
	for at := first; at < first+len(scratch); at++ {
		if threshold >= 0 && compare(at, threshold) <= 0 {
			continue
		}
		if candidates = append(candidates, at); len(candidates) == 2*count {
			slices.SortFunc(candidates, byRank)
			candidates, threshold = candidates[:count], candidates[count-1]
		}
	}
	slices.SortFunc(candidates, byRank)
	return candidates[:count]
}

// Label returns a class's line in an output's label file, or nothing.
func (s *Signature) Label(output string, class int) string {
	if at := s.outputs.index(output, 0); at >= 0 && class >= 0 && class < len(s.outputs[at].labels) {
		return s.outputs[at].labels[class]
	}
	return ""
}
