package treelite

import (
	"cmp"
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A Model is a parsed forest. Its slices, and its trees', may be the library's memory until Close.
// Only their lengths have been checked.
type Model struct {
	library *Library
	handle  handle

	Trees, Features int
	// Classes has the number of each target's.
	Classes []int32
	// TargetOf and ClassOf say what each tree predicts, with -1 for all.
	TargetOf, ClassOf []int32
	// Bases are by target and then class.
	Bases                []float64
	Average              bool
	Postprocessor        string
	SigmoidAlpha, RatioC float64
	Warnings             []string
}

// The kinds of node.
const (
	Leaf int8 = iota
	NumericalSplit
	CategoricalSplit
)

// The comparisons by which a value goes left.
const (
	Equal int8 = iota + 1
	Less
	LessOrEqual
	Greater
	GreaterOrEqual
)

// A Tree has an entry for each node in every slice but Vectors and Categories. Node 0 is the root.
type Tree struct {
	Kind, Comparison     []int8
	Left, Right, Feature []int32
	MissingLeft          []uint8
	Threshold, Value     []float64
	// A leaf with an empty range of Vectors has its Value.
	Vectors                []float64
	VectorBegin, VectorEnd []uint64
	// A split's range of Categories goes left, unless CategoriesRight is set.
	Categories                 []uint32
	CategoryBegin, CategoryEnd []uint64
	CategoriesRight            []uint8
	// These are empty if no node has one.
	Count                []uint64
	Hessian              []float64
	HasCount, HasHessian []uint8
}

// frame is TreelitePyBufferFrame.
type frame struct {
	items       unsafe.Pointer
	_           *byte // the format
	size, count uintptr
}

// A reader keeps the first error of many reads.
type reader struct {
	get func(name string, out *frame) error
	err error
}

func (r *reader) frame(name string) (f frame) {
	r.err = cmp.Or(r.err, r.get(name, &f))
	return f
}

func borrow[T any](r *reader, name string) []T {
	f := r.frame(name)
	if r.err == nil && f.size != unsafe.Sizeof(*new(T)) {
		r.err = fmt.Errorf("the field %s has items of %d bytes", name, f.size)
	}
	if r.err != nil || f.count == 0 {
		return nil
	}
	return unsafe.Slice((*T)(f.items), f.count)
}

func scalar[T any](r *reader, name string) (value T) {
	if items := borrow[T](r, name); len(items) > 0 {
		return items[0]
	}
	return value
}

// floats reads a field that has the model's precision.
func floats(r *reader, name string) []float64 {
	f := r.frame(name)
	if r.err != nil || f.size != 4 {
		return borrow[float64](r, name)
	}
	wide := make([]float64, f.count)
	for i, value := range borrow[float32](r, name) {
		wide[i] = float64(value)
	}
	return wide
}

func (m *Model) readHeader() error {
	r := &reader{get: func(name string, out *frame) error {
		return m.library.check(m.library.headerField(m.handle, name, out))
	}}
	m.Trees, m.Features = int(scalar[uint64](r, "num_tree")), int(scalar[int32](r, "num_feature"))
	m.Classes, m.TargetOf, m.ClassOf = borrow[int32](r, "num_class"), borrow[int32](r, "target_id"), borrow[int32](r, "class_id")
	m.Bases, m.Average = borrow[float64](r, "base_scores"), scalar[uint8](r, "average_tree_output") != 0
	m.Postprocessor = unix.ByteSliceToString(borrow[byte](r, "postprocessor"))
	m.SigmoidAlpha, m.RatioC = float64(scalar[float32](r, "sigmoid_alpha")), float64(scalar[float32](r, "ratio_c"))
	if r.err == nil && (len(m.TargetOf) != m.Trees || len(m.ClassOf) != m.Trees) {
		return errors.New("it does not say what each tree predicts")
	}
	return r.err
}

// Tree returns one of the model's Trees.
func (m *Model) Tree(index int) (*Tree, error) {
	r := &reader{get: func(name string, out *frame) error {
		return m.library.check(m.library.treeField(m.handle, uint64(index), name, out))
	}}
	t := &Tree{
		Kind: borrow[int8](r, "node_type"), Comparison: borrow[int8](r, "cmp"),
		Left: borrow[int32](r, "cleft"), Right: borrow[int32](r, "cright"), Feature: borrow[int32](r, "split_index"),
		MissingLeft: borrow[uint8](r, "default_left"), Threshold: floats(r, "threshold"), Value: floats(r, "leaf_value"),
		Vectors: floats(r, "leaf_vector"), VectorBegin: borrow[uint64](r, "leaf_vector_begin"), VectorEnd: borrow[uint64](r, "leaf_vector_end"),
		Categories: borrow[uint32](r, "category_list"), CategoriesRight: borrow[uint8](r, "category_list_right_child"),
		CategoryBegin: borrow[uint64](r, "category_list_begin"), CategoryEnd: borrow[uint64](r, "category_list_end"),
		Count: borrow[uint64](r, "data_count"), HasCount: borrow[uint8](r, "data_count_present"),
		Hessian: borrow[float64](r, "sum_hess"), HasHessian: borrow[uint8](r, "sum_hess_present"),
	}
	if r.err == nil && !t.hasEvenFields() {
		return nil, errors.New("its fields differ in length")
	}
	return t, r.err
}

func (t *Tree) hasEvenFields() bool {
	for _, length := range []int{
		len(t.Comparison), len(t.Left), len(t.Right), len(t.Feature), len(t.MissingLeft), len(t.Threshold), len(t.Value),
		len(t.VectorBegin), len(t.VectorEnd), len(t.CategoryBegin), len(t.CategoryEnd), len(t.CategoriesRight),
	} {
		if length != len(t.Kind) {
			return false
		}
	}
	optional := func(values, flags int) bool { return values == flags && (values == 0 || values == len(t.Kind)) }
	return optional(len(t.Count), len(t.HasCount)) && optional(len(t.Hessian), len(t.HasHessian))
}

// Close frees the model.
func (m *Model) Close() error { return m.library.check(m.library.free(m.handle)) }
