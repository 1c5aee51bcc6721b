package flat

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"slices"
)

// A Tree is what a Builder takes. Nodes[0] is the root, and nodes that it does not lead to are dropped.
type Tree struct {
	Nodes []Node
	// Output is the first of the outputs that a leaf's values are added to.
	Output int
}

// A Node is a leaf if it has Values, and otherwise a split.
type Node struct {
	Values []float64
	// Cover is the weight of the training data that came here, or NaN if that is not known.
	Cover float64

	Feature, Left, Right int
	// MissingLeft sends NaN left. ZeroIsMissing counts a value within ZeroBand as NaN.
	MissingLeft, ZeroIsMissing bool
	// A value goes left if it is below Threshold, or equal to it and Inclusive is set.
	Threshold float64
	Inclusive bool
	// Categorical sends a value left if its whole part is among Categories. A negative value is
	// among none, unless it is above -1 and Truncated is set.
	Categorical, Truncated bool
	Categories             []uint32
}

// A Builder flattens trees. It trusts nothing in them.
type Builder struct {
	// Its Notes may be added to until WriteTo.
	Info
	average   bool
	uncovered bool
	outputs   []output
	columns   []column
	columnOf  map[column]uint32
	trees     []tree
	nodes     []node
	sets      []uint32
	values    []float64
	shares    []float64
}

// NewBuilder takes a base margin for each output. With average, an output is the mean of its trees.
func NewBuilder(info Info, bases []float64, average bool) (*Builder, error) {
	if err := info.check(); err != nil {
		return nil, err
	}
	if len(bases) != info.Outputs() {
		return nil, fmt.Errorf("it has %d base scores for %d outputs", len(bases), info.Outputs())
	}
	b := &Builder{Info: info, average: average, columns: []column{{}}, columnOf: map[column]uint32{}}
	for _, base := range bases {
		b.outputs = append(b.outputs, output{base: base})
	}
	return b, nil
}

func (i *Info) check() error {
	switch {
	case i.Features < 1 || i.Features > maxFeatures:
		return fmt.Errorf("it has %d features, and must have from 1 to %d", i.Features, maxFeatures)
	case len(i.Classes) == 0 || slices.Min(i.Classes) < 1 || i.Width() > maxOutputs/len(i.Classes):
		return fmt.Errorf("it has %d targets of up to %d classes, and must have from 1 to %d outputs", len(i.Classes), i.Width(), maxOutputs)
	case links[i.Link] == nil:
		return fmt.Errorf("its link %q is unknown", i.Link)
	}
	return nil
}

// A visit is a node that has its place in the layout.
type visit struct {
	id, depth int
	// share is of the parent's training data, and reach of the root's.
	share, reach float64
}

// Add appends a tree. After an error the builder is of no use.
func (b *Builder) Add(source Tree) error {
	if len(source.Nodes) == 0 {
		return errors.New("it is empty")
	}
	first := len(b.nodes)
	if first+len(source.Nodes) >= maxNodes {
		return fmt.Errorf("the forest has more than %d nodes", maxNodes)
	}
	t := tree{root: uint32(first), output: uint32(source.Output)}
	seen := make([]bool, len(source.Nodes))
	seen[0] = true
	queue := []visit{{share: 1, reach: 1}}
	for i := 0; i < len(queue); i++ {
		v := queue[i]
		n := &source.Nodes[v.id]
		t.depth, b.shares = uint32(v.depth), append(b.shares, v.share)
		if len(n.Values) > 0 {
			if err := b.addLeaf(&t, n.Values, source.Output, v.reach); err != nil {
				return err
			}
			continue
		}
		if v.depth == maxDepth {
			return fmt.Errorf("it is deeper than %d", maxDepth)
		}
		if err := b.addSplit(&t, n, first+len(queue)); err != nil {
			return err
		}
		for _, child := range []int{n.Left, n.Right} {
			if child < 0 || child >= len(seen) || seen[child] {
				return fmt.Errorf("node %d has the child %d, which is missing or has another parent", v.id, child)
			}
			seen[child] = true
		}
		share := b.leftShare(source.Nodes[n.Left].Cover, source.Nodes[n.Right].Cover)
		queue = append(queue, visit{n.Left, v.depth + 1, share, v.reach * share}, visit{n.Right, v.depth + 1, 1 - share, v.reach * (1 - share)})
	}
	t.nodes = uint32(len(queue))
	for i := range t.width {
		b.outputs[t.output+i].divisor++
	}
	b.trees = append(b.trees, t)
	return nil
}

func (b *Builder) leftShare(left, right float64) float64 {
	switch total := left + right; {
	case !(left >= 0 && right >= 0) || math.IsInf(total, 0):
		b.uncovered = true
	case total > 0:
		return left / total
	}
	return 0.5
}

func (b *Builder) addLeaf(t *tree, values []float64, firstOutput int, reach float64) error {
	switch {
	case t.width != 0 && int(t.width) != len(values):
		return fmt.Errorf("it has leaves of %d and of %d values", t.width, len(values))
	case firstOutput < 0 || firstOutput+len(values) > len(b.outputs):
		return fmt.Errorf("it adds to the outputs %d to %d, of %d", firstOutput, firstOutput+len(values)-1, len(b.outputs))
	case len(b.values)+len(values) > math.MaxUint32:
		return errors.New("the forest's leaves hold more than 32 GiB")
	}
	t.width = uint32(len(values))
	b.nodes = append(b.nodes, node{operand: uint32(len(b.values)), left: uint32(len(b.nodes))})
	b.values = append(b.values, values...)
	for i, value := range values {
		b.outputs[firstOutput+i].meanSum += reach * value
	}
	return nil
}

func (b *Builder) addSplit(t *tree, n *Node, left int) error {
	if n.Feature < 0 || n.Feature >= b.Features {
		return fmt.Errorf("it splits on feature %d, of %d", n.Feature, b.Features)
	}
	c, split := column{feature: uint32(n.Feature)}, node{left: uint32(left)}
	if n.Categorical {
		if len(b.sets) > math.MaxUint32 {
			return errors.New("the forest's sets of categories hold more than 16 GiB")
		}
		c.reading = asCategory | flag(truncated, n.Truncated)
		t.categorical, split.operand = 1, uint32(len(b.sets))
		b.addSet(n)
	} else {
		c.reading = flag(missingRight, !n.MissingLeft) | flag(zeroIsMissing, n.ZeroIsMissing)
		split.operand = ^thresholdKey(n.Threshold, n.Inclusive)
	}
	if b.columnOf[c] == 0 {
		b.columnOf[c], b.columns = uint32(len(b.columns)), append(b.columns, c)
	}
	split.column = b.columnOf[c] * lanes
	b.nodes = append(b.nodes, split)
	return nil
}

func flag(r reading, set bool) reading {
	if set {
		return r
	}
	return 0
}

func (b *Builder) addSet(n *Node) {
	var keys []uint32
	if n.MissingLeft {
		keys = append(keys, missingCategory)
	}
	last := uint32(invalidCategory)
	for _, category := range n.Categories {
		if category <= maxCategory {
			keys, last = append(keys, firstCategory+category), max(last, firstCategory+category+1)
		}
	}
	right := slices.Repeat([]uint32{math.MaxUint32}, int(last/32+1))
	for _, key := range keys {
		right[key/32] &^= 1 << (key % 32)
	}
	b.sets = append(append(b.sets, last), right...)
}

// WriteTo writes what Open reads.
func (b *Builder) WriteTo(w io.Writer) (written int64, err error) {
	info, err := json.Marshal(b.Info)
	if err != nil {
		return 0, err
	}
	outputs := slices.Clone(b.outputs)
	for i := range outputs {
		if !b.average || outputs[i].divisor == 0 {
			outputs[i].divisor = 1
		}
	}
	parts := [sections][]byte{
		infoSection: info, outputsSection: bytesOf(outputs), columnsSection: bytesOf(b.columns), treesSection: bytesOf(b.trees),
		// One node more, so that even the last leaf has a right sibling to stay within.
		nodesSection: bytesOf(append(b.nodes, node{})),
		setsSection:  bytesOf(b.sets), valuesSection: bytesOf(b.values),
	}
	if !b.uncovered {
		parts[sharesSection] = bytesOf(b.shares)
	}
	h := header{magic: [len(magic)]byte([]byte(magic)), version: Version, checksum: checksum(&parts)}
	for i, part := range parts {
		h.sizes[i] = uint64(len(part))
	}
	for _, part := range append([][]byte{bytesOf([]header{h})}, parts[:]...) {
		for _, data := range [][]byte{part, make([]byte, padding(len(part)))} {
			n, err := w.Write(data)
			if written += int64(n); err != nil {
				return written, err
			}
		}
	}
	return written, nil
}

func checksum(parts *[sections][]byte) (sum uint32) {
	for _, part := range parts[:nodesSection] {
		sum = crc32.Update(sum, crc32.IEEETable, part)
	}
	return sum
}
