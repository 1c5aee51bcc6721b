// Package flat is a forest of decision trees as one block of bytes, which is predicted
// from where it lies. It knows no framework.
//
// A row is first turned into integer keys, one for each column: a feature as some splits
// see it. The column decides what becomes of a missing value, so a step through a tree is
// one comparison of integers, with no branch.
package flat

import "unsafe"

// Version is that of the layout. The byte order is little-endian, as the processor's must be.
const Version = 1

const magic = "NESOFRST"

// Limits, which keep a forest's working memory in proportion.
const (
	maxFeatures = 1 << 24
	maxOutputs  = 1 << 16
	maxDepth    = 1 << 12
	maxNodes    = 1<<32 - 1
	// maxCategory is the last of the integers that FP32 holds without a gap.
	maxCategory = 1 << 24
)

// The sections, in their order after the header. Each is padded to a multiple of alignment.
const (
	infoSection    = iota // Info, as JSON
	outputsSection        // []output
	columnsSection        // []column
	treesSection          // []tree
	nodesSection          // []node; the checksum ends before it
	setsSection           // []uint32, explained at Forest.branch
	valuesSection         // []float64, of the leaves
	sharesSection         // []float64: for each node, its part of its parent's training data
	sections

	alignment = 8
)

type header struct {
	magic    [len(magic)]byte
	version  uint32
	checksum uint32 // of the sections before the nodes
	sizes    [sections]uint64
}

// Info describes a forest.
type Info struct {
	Features int
	// Classes has an entry for each target: its number of classes, or 1 for a single score.
	Classes []int
	Link    Link
	// LinkScale multiplies the margin under Sigmoid and Halving.
	LinkScale float64
	// Notes are for whoever serves the forest.
	Notes []string
}

// Width is the number of scores for each target. One with fewer classes is padded with zeros.
func (i *Info) Width() int {
	width := 0
	for _, classes := range i.Classes {
		width = max(width, classes)
	}
	return width
}

// Outputs is the number of scores for a row.
func (i *Info) Outputs() int { return len(i.Classes) * i.Width() }

// An output's margin is base + the sum of its leaves / divisor.
type output struct {
	base, divisor float64
	// meanSum is that sum's mean over the training data.
	meanSum float64
}

type column struct {
	feature uint32
	reading reading
}

// A reading is a set of flags that says how a feature becomes a key.
type reading uint32

const (
	missingRight reading = 1 << iota
	zeroIsMissing
	asCategory
	// truncated makes a category of the values between -1 and 0, too.
	truncated
)

// A tree's nodes follow the previous tree's, in breadth-first order.
type tree struct {
	root, nodes, depth uint32
	// Each leaf adds width values to the outputs that begin at output.
	output, width uint32
	categorical   uint32 // 1 if any split is
}

// A node sends a key above its threshold to the right child, which follows the left one.
// Its operand is the threshold's complement. Added to the first two fields as one 64-bit
// number, such a key therefore carries into left.
//
// A leaf is its own left child and reads column 0, whose key is always 0. So a walk may
// go on past it, and its operand is free to be the index of its values.
type node struct {
	operand, left uint32
	column        uint32 // times lanes, which makes it an index of keys
}

func (n *node) isLeaf() bool { return n.column == 0 }

func bytesOf[T any](items []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(items))), len(items)*int(unsafe.Sizeof(*new(T))))
}

// view reads aligned bytes as a T that holds no pointer.
func view[T any](data []byte) []T {
	count := len(data) / int(unsafe.Sizeof(*new(T)))
	if count == 0 {
		return nil
	}
	return unsafe.Slice((*T)(unsafe.Pointer(&data[0])), count)
}

func padding(size int) int { return -size & (alignment - 1) }
