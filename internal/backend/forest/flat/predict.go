package flat

import (
	"context"
	"runtime/debug"
)

const (
	// A block of rows goes through one tree after another, so that a tree is fetched once for
	// all of them. Its keys and sums must stay in the second-level cache meanwhile.
	blockBytes   = 128 << 10
	maxBlockRows = 512
)

// A Predictor has the working memory for one call at a time. It allocates only to grow that.
type Predictor struct {
	*Forest
	blockRows int
	keys      []uint32  // by group of rows, then column, then lane
	sums      []float64 // by row, then output
	explainer *explainer
}

// NewPredictor returns a predictor that holds no memory yet.
func (f *Forest) NewPredictor() *Predictor {
	rows := blockBytes / (4*len(f.columns) + 8*len(f.outputs))
	return &Predictor{Forest: f, blockRows: min(max(rows/lanes*lanes, lanes), maxBlockRows)}
}

// Predict writes Outputs scores for each row of Features values. A row's scores do not depend on
// the other rows, to the last bit. It fails with ErrDamaged or with ctx's error.
func (p *Predictor) Predict(ctx context.Context, rows, scores []float32) (err error) {
	defer survive(debug.SetPanicOnFault(true), &err)
	for len(rows) > 0 {
		if err := ctx.Err(); err != nil {
			return err
		}
		count := min(len(rows)/p.Features, p.blockRows)
		if count > lanes {
			count -= count % lanes
		} else if count < lanes {
			count = 1
		}
		p.sums = grown(p.sums, count*len(p.outputs))
		clear(p.sums)
		if count == 1 {
			p.sumRow(rows[:p.Features])
		} else {
			p.sumBlock(rows, count/lanes)
		}
		p.finish(scores)
		rows, scores = rows[count*p.Features:], scores[len(p.sums):]
	}
	return nil
}

// grown never leaves anything but zeros where only zeros were written, as in column 0.
func grown[T any](buffer []T, size int) []T {
	if cap(buffer) < size {
		return make([]T, size)
	}
	return buffer[:size]
}

// sumBlock gives each lane a row.
func (p *Predictor) sumBlock(rows []float32, groups int) {
	f, groupKeys, outputs := p.Forest, lanes*len(p.columns), len(p.outputs)
	p.keys = grown(p.keys, groups*groupKeys)
	for g := range groups {
		f.setKeys(p.keys[g*groupKeys:], rows[g*lanes*f.Features:])
	}
	for i := range f.trees {
		t := &f.trees[i]
		for g := range groups {
			at := place{t.root, t.root, t.root, t.root, t.root, t.root, t.root, t.root}
			f.descend(&at, p.keys[g*groupKeys:], int(t.depth), t.categorical != 0)
			f.addLeaves(p.sums[g*lanes*outputs+int(t.output):], outputs, &at, t.width)
		}
	}
}

// addLeaves adds each lane's leaf to sums that lie stride apart.
func (f *Forest) addLeaves(sums []float64, stride int, at *place, width uint32) {
	if width == 1 {
		for lane, leaf := range at {
			sums[lane*stride] += f.values[f.node(leaf).operand]
		}
		return
	}
	for lane, leaf := range at {
		f.addLeaf(sums[lane*stride:], leaf, width)
	}
}

func (f *Forest) addLeaf(sums []float64, leaf, width uint32) {
	for i, value := range f.values[f.node(leaf).operand:][:width] {
		sums[i] += value
	}
}

// sumRow gives each lane a tree. It adds them in the order that sumBlock does.
func (p *Predictor) sumRow(row []float32) {
	f := p.Forest
	p.keys = grown(p.keys, lanes*len(f.columns))
	f.spreadKeys(p.keys, row)
	for first := 0; first < len(f.trees); first += lanes {
		trees := f.trees[first:min(first+lanes, len(f.trees))]
		var at place // spare lanes walk the first tree
		var depth, categorical uint32
		for lane := range trees {
			t := &trees[lane]
			at[lane], depth, categorical = t.root, max(depth, t.depth), categorical|t.categorical
		}
		f.descend(&at, p.keys, int(depth), categorical != 0)
		for lane := range trees {
			t := &trees[lane]
			f.addLeaf(p.sums[t.output:], at[lane], t.width)
		}
	}
}

func (p *Predictor) finish(scores []float32) {
	width := len(p.outputs) / len(p.Classes)
	for sums := p.sums; len(sums) > 0; sums, scores = sums[len(p.outputs):], scores[len(p.outputs):] {
		for i, o := range p.outputs {
			sums[i] = o.base + sums[i]/o.divisor
		}
		for target, classes := range p.Classes {
			margins := sums[target*width:][:width]
			p.link(margins[:classes], p.LinkScale)
			clear(margins[classes:])
		}
		for i := range p.outputs {
			scores[i] = float32(sums[i])
		}
	}
}
