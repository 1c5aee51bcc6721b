package report

import (
	"math"
	"slices"
	"strconv"
)

// A Scale is how an axis spaces its values.
type Scale int

// The scales. A linear axis includes zero. An axis with a value of zero or less is always linear.
const (
	Auto Scale = iota // logarithmic if the values span more than a factor of 30
	Linear
	Log
)

// An Axis is one side of a chart.
type Axis struct {
	Label string
	Unit  string
	Scale Scale
}

// maxTicks is as many labels as fit side by side on a phone.
const maxTicks = 7

// A ruler is an axis fitted to its values. It runs from its first tick to its last.
type ruler struct {
	log   bool
	ticks []float64
}

// plottable leaves room for the tick beyond the largest value.
func plottable(v float64) bool { return math.Abs(v) < 1e200 }

func fit(scale Scale, values []float64) ruler {
	low, high := slices.Min(values), slices.Max(values)
	if low > 1e-200 && (scale == Log || scale == Auto && high > 30*low) {
		return ruler{log: true, ticks: logTicks(low, high)}
	}
	whole := !slices.ContainsFunc(values, func(v float64) bool { return v != math.Trunc(v) })
	return ruler{ticks: linearTicks(min(low, 0), max(high, 0), whole)}
}

// linearTicks are whole numbers if the values are, as there is no half of a count.
func linearTicks(low, high float64, whole bool) []float64 {
	if high-low < 1e-200 {
		low, high = 0, 1
	}
	for n := 3 * (int(math.Floor(math.Log10(high-low))) - 1); ; n++ {
		step := roundNumber(n)
		first, last := math.Floor(low/step), math.Ceil(high/step)
		if last-first < maxTicks && (step >= 1 || !whole) {
			var ticks []float64
			for i := first; i <= last; i++ {
				ticks = append(ticks, i*step)
			}
			return ticks
		}
	}
}

// logTicks takes the finest series that fits: 1, 2, 5, 10; every power of ten; every second one...
func logTicks(low, high float64) []float64 {
	first := 3 * int(math.Floor(math.Log10(low))-1)
	for roundNumber(first+1) <= low {
		first++
	}
	last := first + 1
	for roundNumber(last) < high {
		last++
	}
	for stride := 1; ; stride = stride/3*3 + 3 {
		from := int(math.Floor(float64(first) / float64(stride)))
		to := int(math.Ceil(float64(last) / float64(stride)))
		if to-from < maxTicks {
			var ticks []float64
			for i := from; i <= to; i++ {
				ticks = append(ticks, roundNumber(i*stride))
			}
			return ticks
		}
	}
}

// minorTicks are the unlabelled multiples between ticks that are each ten times the last.
func (r ruler) minorTicks() []float64 {
	if !r.log || math.Round(r.ticks[1]/r.ticks[0]) != 10 {
		return nil
	}
	var minor []float64
	for _, tick := range r.ticks[:len(r.ticks)-1] {
		for multiple := 2.0; multiple < 10; multiple++ {
			minor = append(minor, multiple*tick)
		}
	}
	return minor
}

// roundNumber is the nth of 1, 2, 5, 10, 20..., a series that goes on below zero with 0.5.
func roundNumber(n int) float64 {
	i := (n%3 + 3) % 3
	return [...]float64{1, 2, 5}[i] * math.Pow10((n-i)/3)
}

// at is how far along the ruler v lies, in percent.
func (r ruler) at(v float64) float64 {
	low, high := r.ticks[0], r.ticks[len(r.ticks)-1]
	if r.log {
		v, low, high = math.Log(v), math.Log(low), math.Log(high)
	}
	return (v - low) / (high - low) * 100
}

func (r ruler) title(axis Axis) string {
	switch {
	case r.log && axis.Unit != "":
		return axis.Label + " (" + axis.Unit + ", log scale)"
	case r.log:
		return axis.Label + " (log scale)"
	case axis.Unit != "":
		return axis.Label + " (" + axis.Unit + ")"
	}
	return axis.Label
}

// tickLabel is short: 0.5, 500, 1.5k, 20M.
func tickLabel(v float64) string {
	suffix := ""
	if size := math.Abs(v); size >= 1e3 && size < 1e15 {
		thousands := int(math.Log10(size)+1e-9) / 3
		v, suffix = v/math.Pow10(3*thousands), " kMGT"[thousands:thousands+1]
	}
	return strconv.FormatFloat(v, 'g', 4, 64) + suffix
}
