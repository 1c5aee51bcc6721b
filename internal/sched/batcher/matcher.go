package batcher

import (
	"bytes"
	"slices"

	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/sched/padding"
	"neso/internal/tensor"
)

// A Matcher tells whether two requests may share a batch. The relation is
// transitive, so one member can stand for a whole batch.
type Matcher struct {
	always               bool // every valid request has the same inputs and row shapes
	ragged, shapeTensors []string
	lengths              *padding.Lengths // nil without length buckets
}

// NewMatcher returns the matcher for a valid configuration.
func NewMatcher(cfg *pb.ModelConfig) Matcher {
	m := Matcher{always: true, lengths: padding.NewLengths(cfg)}
	for _, input := range cfg.GetInput() {
		if input.GetOptional() {
			m.always = false
		}
		switch {
		case input.GetIsShapeTensor():
			m.shapeTensors = append(m.shapeTensors, input.GetName())
			m.always = false
		case input.GetAllowRaggedBatch():
			m.ragged = append(m.ragged, input.GetName())
		case slices.Contains(input.GetDims(), tensor.Variable):
			m.always = false
		}
	}
	return m
}

// Bucketed reports whether the model has length buckets.
func (m *Matcher) Bucketed() bool { return m.lengths != nil }

// Buckets counts the values of Bucket.
func (m *Matcher) Buckets() int {
	if m.lengths == nil {
		return 1
	}
	return m.lengths.Buckets() + 1
}

// Bucket numbers r's length bucket from 1, or returns 0 if it is in none.
func (m *Matcher) Bucket(r *infer.Request) int {
	if m.lengths == nil {
		return 0
	}
	return m.lengths.Bucket(r)
}

// Compatible relies on the engine having put the inputs in one order.
func (m *Matcher) Compatible(a, b *infer.Request) bool {
	if m.always || m.Bucketed() && m.lengths.SameBucket(a, b) {
		return true
	}
	if len(a.Inputs) != len(b.Inputs) {
		return false
	}
	for i := range a.Inputs {
		if !m.sameInput(&a.Inputs[i], &b.Inputs[i]) {
			return false
		}
	}
	return true
}

func (m *Matcher) sameInput(a, b *tensor.Tensor) bool {
	switch {
	case a.Name != b.Name:
		return false
	case slices.Contains(m.ragged, a.Name):
		return true
	case slices.Contains(m.shapeTensors, a.Name):
		readable := a.Place().Memory != tensor.Device && b.Place().Memory != tensor.Device
		return readable && slices.Equal(a.Shape, b.Shape) && bytes.Equal(a.Data, b.Data)
	default:
		return slices.Equal(a.Shape[1:], b.Shape[1:])
	}
}
