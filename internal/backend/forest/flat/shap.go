package flat

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime/debug"
)

// maxExplainerValues bounds the working memory of Explain, at 256 MiB.
const maxExplainerValues = 1 << 25

// CheckExplainable says why Explain cannot be called, if so.
func (f *Forest) CheckExplainable() error {
	if len(f.shares) == 0 && len(f.trees) > 0 {
		return errors.New("its trees do not record how much training data reached each node")
	}
	if depth, width, points := f.extent(); (depth+1)*(width+1)*points+len(f.outputs)*(f.Features+1) > maxExplainerValues {
		return fmt.Errorf("with %d features, %d outputs and a depth of %d, it is too large to explain", f.Features, len(f.outputs), depth)
	}
	return nil
}

func (f *Forest) extent() (depth, width, points int) {
	for _, t := range f.trees {
		depth, width = max(depth, int(t.depth)), max(width, int(t.width))
	}
	return depth, width, max(1, (min(depth, f.Features)+1)/2)
}

// Explain writes the exact SHAP values of each row's margins: for each output, one for each
// feature and then the mean margin. It fails with ErrDamaged or with ctx's error.
func (p *Predictor) Explain(ctx context.Context, rows, values []float32) (err error) {
	defer survive(debug.SetPanicOnFault(true), &err)
	e := p.explainer
	if e == nil {
		e = newExplainer(p.Forest)
	}
	p.explainer = nil // one that stops halfway down a tree is not used again
	for ; len(rows) > 0; rows, values = rows[p.Features:], values[len(e.totals):] {
		if err := e.explain(ctx, rows[:p.Features]); err != nil {
			return err
		}
		for i, o := range p.outputs {
			first := i * (p.Features + 1)
			for j := first; j < first+p.Features; j++ {
				values[j] = float32(e.totals[j] / o.divisor)
			}
			values[first+p.Features] = float32(o.base + o.meanSum/o.divisor)
		}
	}
	p.explainer = e
	return nil
}

// An explainer computes what TreeSHAP does, in time linear in a tree's depth and without
// the subtractions that ruin that algorithm's precision in deep trees.
//
// On the path to a leaf, let each feature have a presence, which is 1 if the row passes all its
// splits and otherwise 0, and an absence, the part of the training data that does. Shapley's
// weights are integrals, so the leaf gives a feature
//
//	value × (presence - absence) × ∫₀¹ ∏ (presence×t + absence×(1-t)) dt
//
// with the product over the path's other features. That is a polynomial, which Gauss's rule
// integrates exactly from a few points. The products at those points are passed down the tree,
// their sums over the leaves are passed up, and each edge credits its feature with the change
// that it makes.
type explainer struct {
	*Forest
	points, weights []float64
	keys            []uint32
	path            []condition // by feature
	// For each level, products has a value a point, and sums that many for each output of the tree.
	products, sums []float64
	totals         []float64 // by output, then feature

	tree *tree
	// visits counts down, as damage could make a tree lead to the same nodes over and over.
	visits uint32
}

type condition struct{ presence, absence float64 }

func (c condition) at(t float64) float64 { return c.presence*t + c.absence*(1-t) }

func newExplainer(f *Forest) *explainer {
	depth, width, points := f.extent()
	e := &explainer{
		Forest: f, keys: make([]uint32, lanes*len(f.columns)), path: make([]condition, f.Features),
		products: make([]float64, (depth+1)*points), sums: make([]float64, (depth+1)*width*points),
		totals: make([]float64, len(f.outputs)*(f.Features+1)),
	}
	e.points, e.weights = gaussRule(points)
	for i := range e.path {
		e.path[i] = condition{1, 1}
	}
	for i := range points {
		e.products[i] = 1
	}
	return e
}

func (e *explainer) explain(ctx context.Context, row []float32) error {
	e.spreadKeys(e.keys, row)
	clear(e.totals)
	for i := range e.trees {
		if err := ctx.Err(); err != nil {
			return err
		}
		e.tree, e.visits = &e.trees[i], e.trees[i].nodes
		if !e.visit(e.tree.root, 0) {
			return fmt.Errorf("%w: tree %d is not a tree", ErrDamaged, i)
		}
	}
	return nil
}

// visit sets the level's sums from its products, and reports whether the nodes were sound.
func (e *explainer) visit(index uint32, level int) bool {
	if e.visits == 0 || level > int(e.tree.depth) {
		return false
	}
	e.visits--
	n, points, width := e.nodes[index], len(e.points), int(e.tree.width)
	products, sums := e.products[level*points:][:points], e.sums[level*width*points:][:width*points]
	if n.isLeaf() {
		for k, value := range e.values[n.operand:][:width] {
			for q, product := range products {
				sums[k*points+q] = value * product
			}
		}
		return true
	}

	clear(sums)
	feature, taken := int(e.columns[n.column/lanes].feature), e.branch(&n, e.keys[n.column])
	before := e.path[feature]
	for side := range uint32(2) {
		child := n.left + side
		after := condition{absence: before.absence * e.shares[child]}
		if side == taken {
			after.presence = before.presence
		}
		if after.presence+after.absence < negligible {
			continue
		}
		below := e.products[(level+1)*points:][:points]
		for q, t := range e.points {
			below[q] = products[q] * after.at(t) / before.at(t)
		}
		e.path[feature] = after
		if !e.visit(child, level+1) {
			return false
		}
		e.credit(feature, before, after, sums, e.sums[(level+1)*width*points:][:width*points])
	}
	e.path[feature] = before
	return true
}

// negligible is a part of the training data that can add nothing, and is unsafe to divide by.
const negligible = 1e-200

// credit accounts for the edge that changed a feature's condition, and adds the sums below it to those above.
func (e *explainer) credit(feature int, before, after condition, above, below []float64) {
	for q, t := range e.points {
		change := e.weights[q] * ((after.presence-after.absence)/after.at(t) - (before.presence-before.absence)/before.at(t))
		total := int(e.tree.output)*(e.Features+1) + feature
		for i := q; i < len(below); i, total = i+len(e.points), total+e.Features+1 {
			e.totals[total] += change * below[i]
			above[i] += below[i]
		}
	}
}

// gaussRule returns the n-point Gauss-Legendre rule for the interval from 0 to 1, which is
// exact up to degree 2n-1. Newton's method finds the roots of the Legendre polynomial.
func gaussRule(n int) (points, weights []float64) {
	for i := range n {
		x, slope := math.Cos(math.Pi*(float64(i)+0.75)/(float64(n)+0.5)), 0.0
		for range 8 {
			value, previous := x, 1.0
			for k := 2.0; k <= float64(n); k++ {
				value, previous = ((2*k-1)*x*value-(k-1)*previous)/k, value
			}
			slope = float64(n) * (x*value - previous) / (x*x - 1)
			x -= value / slope
		}
		points, weights = append(points, (1+x)/2), append(weights, 1/((1-x*x)*slope*slope))
	}
	return points, weights
}
