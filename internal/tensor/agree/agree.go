// Package agree measures how far one model's answers are from another's.
package agree

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"

	"neso/internal/tensor"
)

// A Tolerance says how far answers may be apart. The zero value asks for equal ones.
type Tolerance struct {
	// Deviation bounds Difference.Deviation.
	Deviation float64
	// Mismatches bounds Difference.Mismatches.
	Mismatches float64
}

// A Difference is the worst that Compare found. Its numbers are finite.
type Difference struct {
	// Deviation is the largest error of a float, as a share of its expected value or of its
	// output's root mean square, whichever is larger. So it has no unit, and a value near
	// zero is not held to more digits than its neighbours.
	Deviation float64
	// Mismatches is the largest share of an output's integers, booleans or strings that differ.
	Mismatches float64
	// Flaw is the first difference that no tolerance covers: a missing output, another type
	// or shape, or a NaN or infinity on one side only.
	Flaw string
	// Compared counts the elements that were expected to be something other than NaN.
	Compared int

	worstFloat, worstMismatch string
	// The elements behind Flaw, Deviation and Mismatches.
	flawed, deviating, mismatched *Element
}

// An Element is a value that differs. Want and Got are safe to print, and never read alike.
type Element struct {
	// Index counts through the output in row-major order.
	Index     int
	Want, Got string
}

// Culprit returns the element that Check blames, or nil if it blames none.
func (d Difference) Culprit(t Tolerance) *Element {
	switch {
	case d.Flaw != "":
		return d.flawed
	case d.Deviation > t.Deviation:
		return d.deviating
	case d.Mismatches > t.Mismatches:
		return d.mismatched
	}
	return nil
}

// Check says in a sentence why the difference is too large, or returns nil.
func (d Difference) Check(t Tolerance) error {
	switch {
	case d.Flaw != "":
		return errors.New(d.Flaw)
	case d.Deviation > t.Deviation:
		return fmt.Errorf("%s: a deviation of %.3g, where %g is allowed", d.worstFloat, d.Deviation, t.Deviation)
	case d.Mismatches > t.Mismatches:
		return fmt.Errorf("%s: a share of %.3g, where %g is allowed", d.worstMismatch, d.Mismatches, t.Mismatches)
	}
	return nil
}

// Compare takes two models' outputs for each of the same requests. Outputs are matched by
// name, and those that only got has are passed over. NaN agrees with NaN.
func Compare(want, got [][]tensor.Tensor) Difference {
	if len(want) != len(got) {
		return Difference{Flaw: fmt.Sprintf("there are %d answers instead of %d", len(got), len(want))}
	}
	var d Difference
	// A server may change an output's type between answers, and each type is compared its own way.
	type output struct {
		name string
		kind tensor.DataType
	}
	var outputs []output
	pairs := map[output][]pair{}
	for i := range want {
		for j := range want[i] {
			p := pair{answer: i + 1, want: &want[i][j], got: tensor.Find(got[i], want[i][j].Name)}
			if d.Flaw = p.flaw(); d.Flaw != "" {
				return d
			}
			key := output{p.want.Name, p.want.Type}
			if pairs[key] == nil {
				outputs = append(outputs, key)
			}
			pairs[key] = append(pairs[key], p)
		}
	}
	for _, key := range outputs {
		if isFloat(key.kind) {
			d.addFloats(pairs[key])
		} else {
			d.addDiscrete(pairs[key])
		}
	}
	return d
}

// A pair is one output of one answer, from both models.
type pair struct {
	answer    int // from 1
	want, got *tensor.Tensor
}

func (p pair) String() string { return fmt.Sprintf("output %q of answer %d", p.want.Name, p.answer) }

func (p pair) flaw() string {
	switch {
	case p.got == nil:
		return fmt.Sprintf("%v is missing", p)
	case p.got.Type != p.want.Type:
		return fmt.Sprintf("%v is %v instead of %v", p, p.got.Type, p.want.Type)
	case !slices.Equal(p.got.Shape, p.want.Shape):
		return fmt.Sprintf("%v has shape %v instead of %v", p, p.got.Shape, p.want.Shape)
	case p.got.Check() != nil || p.want.Check() != nil:
		return fmt.Sprintf("%v has data that does not fit its shape", p)
	}
	return ""
}

func (d *Difference) addFloats(pairs []pair) {
	typical := typicalSize(pairs)
	for _, p := range pairs {
		for i := range floatCount(p.want) {
			want, got := floatAt(p.want, i), floatAt(p.got, i)
			if !math.IsNaN(want) {
				d.Compared++
			}
			if want == got || math.IsNaN(want) && math.IsNaN(got) {
				continue
			}
			describe := func() (string, *Element) {
				e := &Element{i, showFloat(p.want.Type, want), showFloat(p.got.Type, got)}
				return fmt.Sprintf("%v has %s instead of %s at element %d", p, e.Got, e.Want, i), e
			}
			if !isFinite(want) || !isFinite(got) {
				if d.Flaw == "" {
					d.Flaw, d.flawed = describe()
				}
				continue
			}
			scale := max(math.Abs(want), typical)
			if scale == 0 {
				scale = 1 // an output of zeros has no size of its own
			}
			if deviation := min(math.Abs(got-want)/scale, math.MaxFloat64); deviation > d.Deviation {
				d.Deviation = deviation
				d.worstFloat, d.deviating = describe()
			}
		}
	}
}

// maskSize is where values are taken for markers, such as the -1e9 of a masked logit.
// Counted in an output's size, one of them would excuse any error in the rest.
const maskSize = 1e9

// typicalSize is the root mean square of the expected values.
func typicalSize(pairs []pair) float64 {
	var sum, count float64
	for _, p := range pairs {
		for i := range floatCount(p.want) {
			if v := floatAt(p.want, i); math.Abs(v) < maskSize {
				sum += v * v
				count++
			}
		}
	}
	return math.Sqrt(sum / max(count, 1))
}

func (d *Difference) addDiscrete(pairs []pair) {
	var count, differing int
	var first string
	var element *Element
	for _, p := range pairs {
		want, got := p.want.Data, p.got.Data
		for i := 0; len(want) > 0; i++ {
			var a, b []byte
			a, want = cutElement(p.want.Type, want)
			b, got = cutElement(p.got.Type, got)
			count++
			if bytes.Equal(a, b) {
				continue
			}
			if differing++; differing == 1 {
				element = &Element{i, show(p.want.Type, a, b), show(p.got.Type, b, a)}
				first = fmt.Sprintf("%s instead of %s at element %d of answer %d", element.Got, element.Want, i, p.answer)
			}
		}
	}
	d.Compared += count
	if share := float64(differing) / float64(max(count, 1)); share > d.Mismatches {
		d.Mismatches, d.mismatched = share, element
		d.worstMismatch = fmt.Sprintf("output %q differs in %d of %d values, first with %s", pairs[0].want.Name, differing, count, first)
	}
}
