package flat

import "unsafe"

// lanes is the number of walks that advance together: rows through one tree, or one row
// through several. A step waits for two loads in turn, and the others fill that time.
const lanes = 8

// A place has the node that each lane is at.
type place [lanes]uint32

const (
	// firstSteps are taken unasked. A deeper tree is seldom that deep everywhere, so
	// the walk then looks every laterSteps whether all lanes have reached a leaf.
	firstSteps = 8
	laterSteps = 3
)

// descend moves each lane to its leaf, in at most depth steps whatever the nodes hold.
func (f *Forest) descend(at *place, keys []uint32, depth int, categorical bool) {
	for steps := min(depth, firstSteps); ; steps = min(depth, laterSteps) {
		if categorical {
			f.walkMixed(at, keys, steps)
		} else {
			walk(at, unsafe.Pointer(unsafe.SliceData(f.nodes)), unsafe.Pointer(unsafe.SliceData(keys)), steps)
		}
		if depth -= steps; depth == 0 || f.allLeaves(at) {
			return
		}
	}
}

func (f *Forest) allLeaves(at *place) bool {
	var columns uint32
	for _, n := range at {
		columns |= f.node(n).column
	}
	return columns == 0
}

// node needs no bounds check, as Open has checked every reference.
func (f *Forest) node(at uint32) *node {
	return (*node)(unsafe.Add(unsafe.Pointer(unsafe.SliceData(f.nodes)), uintptr(at)*unsafe.Sizeof(node{})))
}

// walk is for trees without categorical splits. It is written out so that the lanes stay in registers.
func walk(at *place, nodes, keys unsafe.Pointer, steps int) {
	a, b, c, d := uintptr(at[0]), uintptr(at[1]), uintptr(at[2]), uintptr(at[3])
	e, f, g, h := uintptr(at[4]), uintptr(at[5]), uintptr(at[6]), uintptr(at[7])
	for ; steps > 0; steps-- {
		a = step(nodes, keys, a, 0)
		b = step(nodes, keys, b, 1)
		c = step(nodes, keys, c, 2)
		d = step(nodes, keys, d, 3)
		e = step(nodes, keys, e, 4)
		f = step(nodes, keys, f, 5)
		g = step(nodes, keys, g, 6)
		h = step(nodes, keys, h, 7)
	}
	at[0], at[1], at[2], at[3] = uint32(a), uint32(b), uint32(c), uint32(d)
	at[4], at[5], at[6], at[7] = uint32(e), uint32(f), uint32(g), uint32(h)
}

// step is three loads and no branch.
func step(nodes, keys unsafe.Pointer, at, lane uintptr) uintptr {
	words := at * 3
	column := *(*uint32)(unsafe.Add(nodes, words*4+unsafe.Offsetof(node{}.column)))
	key := *(*uint32)(unsafe.Add(keys, uintptr(column)*4+lane*4))
	return uintptr((*(*uint64)(unsafe.Add(nodes, words*4)) + uint64(key)) >> 32)
}

func (f *Forest) walkMixed(at *place, keys []uint32, steps int) {
	for range steps {
		for lane := range at {
			n := f.node(at[lane])
			at[lane] = n.left + f.branch(n, keys[int(n.column)+lane])
		}
	}
}

// branch returns 0 for left and 1 for right. A categorical split's operand is the index of
// its set: the last key that it tells apart, and then a bit for each key up to that one.
func (f *Forest) branch(n *node, key uint32) uint32 {
	if f.columns[n.column/lanes].reading&asCategory == 0 {
		return uint32((uint64(n.operand) + uint64(key)) >> 32)
	}
	key = min(key, f.sets[n.operand])
	return f.sets[n.operand+1+key/32] >> (key % 32) & 1
}
