package flat

import (
	"math"
	"slices"
)

// A Link turns a target's margins into its scores.
type Link string

// The links.
const (
	Identity     Link = "identity"
	Sigmoid      Link = "sigmoid"
	Softmax      Link = "softmax"
	Exponential  Link = "exponential"
	Softplus     Link = "softplus"
	SignedSquare Link = "signed square"
	Hinge        Link = "hinge"
	// Halving is 2 to the power of minus the margin: an isolation forest's anomaly score.
	Halving Link = "halving"
)

var links = map[Link]func(margins []float64, scale float64){
	Identity:     func([]float64, float64) {},
	Sigmoid:      each(func(m, scale float64) float64 { return 1 / (1 + math.Exp(-scale*m)) }),
	Softmax:      softmax,
	Exponential:  each(func(m, _ float64) float64 { return math.Exp(m) }),
	Softplus:     each(func(m, _ float64) float64 { return max(m, 0) + math.Log1p(math.Exp(-math.Abs(m))) }),
	SignedSquare: each(func(m, _ float64) float64 { return m * math.Abs(m) }),
	Hinge:        each(hinge),
	Halving:      each(func(m, scale float64) float64 { return math.Exp2(-scale * m) }),
}

func each(f func(margin, scale float64) float64) func([]float64, float64) {
	return func(margins []float64, scale float64) {
		for i, m := range margins {
			margins[i] = f(m, scale)
		}
	}
}

func hinge(margin, _ float64) float64 {
	if margin > 0 {
		return 1
	}
	return 0
}

func softmax(margins []float64, _ float64) {
	top, total := slices.Max(margins), 0.0
	for i, m := range margins {
		margins[i] = math.Exp(m - top)
		total += margins[i]
	}
	for i := range margins {
		margins[i] /= total
	}
}
