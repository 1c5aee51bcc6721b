package flat

import (
	"encoding/json"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"unsafe"
)

// ErrDamaged is the error for bytes that a Builder did not write, or that can no longer be read.
var ErrDamaged = errors.New("the forest's snapshot is damaged")

// A Forest is safe for concurrent use, through a Predictor each.
type Forest struct {
	Info
	link func([]float64, float64)
	// Copies, since they size every loop and every write.
	outputs []output
	columns []column
	trees   []tree
	// Borrowed. They are only read.
	nodes          []node
	sets           []uint32
	values, shares []float64
}

// Open borrows data, which must be aligned, for as long as the forest is used. It checks
// what makes a walk safe, and leaves it to checksums to find a wrong threshold or value.
func Open(data []byte) (f *Forest, err error) {
	defer survive(debug.SetPanicOnFault(true), &err)
	parts, err := cut(data)
	if err == nil {
		f = &Forest{
			outputs: slices.Clone(view[output](parts[outputsSection])),
			columns: slices.Clone(view[column](parts[columnsSection])),
			trees:   slices.Clone(view[tree](parts[treesSection])),
			nodes:   view[node](parts[nodesSection]), sets: view[uint32](parts[setsSection]),
			values: view[float64](parts[valuesSection]), shares: view[float64](parts[sharesSection]),
		}
		err = json.Unmarshal(parts[infoSection], &f.Info)
	}
	if err == nil {
		err = f.check()
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	f.link = links[f.Link]
	return f, nil
}

func cut(data []byte) (parts [sections][]byte, err error) {
	const headerSize = int(unsafe.Sizeof(header{}))
	if len(data) < headerSize || string(data[:len(magic)]) != magic {
		return parts, errors.New("it does not begin as one")
	}
	h, rest := view[header](data[:headerSize])[0], data[headerSize:]
	if h.version != Version {
		return parts, fmt.Errorf("it has layout %d, not %d", h.version, Version)
	}
	for i, size := range h.sizes {
		if size > uint64(len(rest)&^(alignment-1)) {
			return parts, errors.New("it is cut short")
		}
		parts[i], rest = rest[:size], rest[int(size)+padding(int(size)):]
	}
	if len(rest) > 0 || checksum(&parts) != h.checksum {
		return parts, errors.New("its tables have changed")
	}
	return parts, nil
}

func (f *Forest) check() error {
	if err := f.Info.check(); err != nil {
		return err
	}
	if len(f.outputs) != f.Outputs() || len(f.columns) == 0 ||
		slices.ContainsFunc(f.columns, func(c column) bool { return int(c.feature) >= f.Features }) {
		return errors.New("its tables disagree")
	}
	nodes := 0
	for i, t := range f.trees {
		if int(t.root) != nodes || t.depth >= t.nodes || t.depth > maxDepth || t.width == 0 || int(t.output)+int(t.width) > len(f.outputs) {
			return fmt.Errorf("tree %d is out of bounds", i)
		}
		nodes += int(t.nodes)
	}
	if nodes+1 != len(f.nodes) || len(f.nodes) > maxNodes || len(f.shares) != 0 && len(f.shares) != nodes {
		return errors.New("its trees and its nodes disagree")
	}
	if nodes > 0 && !linksStayWithin(f.nodes, uint32(nodes-1), uint32(len(f.columns)-1)*lanes) {
		return errors.New("a node leads out of bounds")
	}
	return nil
}

// linksStayWithin is most of the time that Open takes, and so has no branch.
func linksStayWithin(nodes []node, lastLeft, lastColumn uint32) bool {
	var slack int64
	for i := range nodes {
		n := &nodes[i]
		slack |= (int64(lastLeft) - int64(n.left)) | (int64(lastColumn) - int64(n.column))
	}
	return slack >= 0
}

// survive makes an error of a failed bounds check, or of a fault, as when a mapped file
// is cut short or its disk fails. It is deferred, with the result of debug.SetPanicOnFault.
func survive(wasSet bool, err *error) {
	debug.SetPanicOnFault(wasSet)
	switch cause := recover().(type) {
	case nil:
	case runtime.Error:
		*err = fmt.Errorf("%w: %w", ErrDamaged, cause)
	default:
		panic(cause)
	}
}
