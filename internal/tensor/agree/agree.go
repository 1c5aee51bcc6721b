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
	var names []string
	pairs := map[string][]pair{}
	for i := range want {
		for j := range want[i] {
			p := pair{answer: i + 1, want: &want[i][j], got: tensor.Find(got[i], want[i][j].Name)}
			if d.Flaw = p.flaw(); d.Flaw != "" {
				return d
			}
			if pairs[p.want.Name] == nil {
				names = append(names, p.want.Name)
			}
			pairs[p.want.Name] = append(pairs[p.want.Name], p)
		}
	}
	for _, name := range names {
		if isFloat(pairs[name][0].want.Type) {
			d.addFloats(pairs[name])
		} else {
			d.addDiscrete(pairs[name])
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
			describe := func() string { return fmt.Sprintf("%v has %.7g instead of %.7g at element %d", p, got, want, i) }
			if !isFinite(want) || !isFinite(got) {
				if d.Flaw == "" {
					d.Flaw = describe()
				}
				continue
			}
			scale := max(math.Abs(want), typical)
			if scale == 0 {
				scale = 1 // an output of zeros has no size of its own
			}
			if deviation := min(math.Abs(got-want)/scale, math.MaxFloat64); deviation > d.Deviation {
				d.Deviation, d.worstFloat = deviation, describe()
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
				first = fmt.Sprintf("%s instead of %s at element %d of answer %d", show(p.got.Type, b), show(p.want.Type, a), i, p.answer)
			}
		}
	}
	d.Compared += count
	if share := float64(differing) / float64(max(count, 1)); share > d.Mismatches {
		d.Mismatches = share
		d.worstMismatch = fmt.Sprintf("output %q differs in %d of %d values, first with %s", pairs[0].want.Name, differing, count, first)
	}
}
