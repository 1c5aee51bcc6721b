package padding

import (
	"slices"

	"neso/internal/tensor"
)

// resize returns a copy on the heap of a tensor on the host, cut or filled at the end
// of an axis. A nil fill is zeros.
func resize(t *tensor.Tensor, axis int, length int64, fill []byte) tensor.Tensor {
	runs, _ := t.Shape[:axis].Elements()
	step, _ := t.Shape[axis+1:].Elements()
	step *= int64(t.Type.Size())
	from, to := t.Shape[axis]*step, length*step

	data := tensor.AsBytes(make([]uint64, (runs*to+7)/8))[: runs*to : runs*to] // aligned for any type
	for i := range runs {
		run := data[i*to : (i+1)*to]
		rest := run[copy(run, t.Data[i*from:(i+1)*from]):]
		for fill != nil && len(rest) > 0 {
			rest = rest[copy(rest, fill):]
		}
	}
	return tensor.Tensor{Name: t.Name, Type: t.Type, Shape: withLength(t.Shape, axis, length), Data: data}
}

// trim shortens an axis of a tensor on the host. It never writes to the bytes, which
// another output may share.
func trim(t *tensor.Tensor, axis int, length int64) {
	if runs, _ := t.Shape[:axis].Elements(); runs == 1 {
		size := int64(len(t.Data)) / t.Shape[axis] * length
		t.Shape, t.Data = withLength(t.Shape, axis, length), t.Data[:size:size]
		return
	}
	trimmed := resize(t, axis, length, nil)
	t.Release()
	*t = trimmed
}

// withLength copies shape, which a batch's responses may share.
func withLength(shape tensor.Shape, axis int, length int64) tensor.Shape {
	shape = slices.Clone(shape)
	shape[axis] = length
	return shape
}
