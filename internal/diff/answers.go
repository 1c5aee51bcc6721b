package diff

import (
	"slices"
	"strconv"
	"time"

	"neso/internal/perf/kserve"
	"neso/internal/tensor"
	"neso/internal/tensor/agree"
)

const absent = "none"

// An answer is what one side gave for one request. A stream may have responses before a refusal.
type answer struct {
	responses [][]tensor.Tensor
	refusal   *kserve.ServerError
	took      time.Duration
}

func (a answer) status() string {
	if a.refusal == nil {
		return "success"
	}
	return "error: " + a.refusal.Error()
}

// An outcome is how two answers compare.
type outcome struct {
	differences []Difference
	deviation   float64
	values      int // the elements compared that are not NaN
}

func compareAnswers(a, b answer, tolerance agree.Tolerance) (o outcome) {
	// Servers word their errors differently, so only the status counts.
	if (a.refusal == nil) != (b.refusal == nil) || a.refusal != nil && a.refusal.Status != b.refusal.Status {
		o.differences = []Difference{{Kind: StatusKind, A: a.status(), B: b.status()}}
		return o
	}
	if len(a.responses) != len(b.responses) {
		o.differences = []Difference{{Kind: ResponsesKind, A: strconv.Itoa(len(a.responses)), B: strconv.Itoa(len(b.responses))}}
	}
	for i := range min(len(a.responses), len(b.responses)) {
		first := len(o.differences)
		o.addResponses(a.responses[i], b.responses[i], tolerance)
		for j := first; j < len(o.differences) && max(len(a.responses), len(b.responses)) > 1; j++ {
			o.differences[j].Response = i + 1
		}
	}
	return o
}

func (o *outcome) addResponses(a, b []tensor.Tensor, tolerance agree.Tolerance) {
	for i := range a {
		want, got := &a[i], tensor.Find(b, a[i].Name)
		if got == nil || got.Type != want.Type || !slices.Equal(got.Shape, want.Shape) {
			o.differences = append(o.differences, Difference{Kind: ShapeKind, Output: want.Name, A: form(want), B: form(got)})
			continue
		}
		measured := agree.Compare([][]tensor.Tensor{{*want}}, [][]tensor.Tensor{{*got}})
		o.deviation, o.values = max(o.deviation, measured.Deviation), o.values+measured.Compared
		if e := measured.Culprit(tolerance); e != nil {
			o.differences = append(o.differences, Difference{Kind: ValueKind, Output: want.Name, Index: unravel(e.Index, want.Shape), A: e.Want, B: e.Got})
		}
	}
	for i := range b {
		if tensor.Find(a, b[i].Name) == nil {
			o.differences = append(o.differences, Difference{Kind: ShapeKind, Output: b[i].Name, A: absent, B: form(&b[i])})
		}
	}
}

func form(t *tensor.Tensor) string {
	if t == nil {
		return absent
	}
	return t.Type.String() + " " + t.Shape.String()
}

// unravel turns the row-major position of an element into an index for each dimension.
func unravel(position int, shape tensor.Shape) []int64 {
	index, rest := make([]int64, len(shape)), int64(position)
	for i, size := range slices.Backward(shape) {
		index[i], rest = rest%size, rest/size
	}
	return index
}
