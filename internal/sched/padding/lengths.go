// Package padding lets requests of different lengths share a batch. Buckets decide only
// which may: they queue as they were sent, and are padded to the longest of their batch
// on the way into an instance.
package padding

import (
	"slices"

	"neso/internal/config"
	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/tensor"
)

// Lengths sorts one model's requests into buckets.
type Lengths struct{ spec *config.Padding }

// NewLengths returns those of a complete configuration, or nil if it asks for no padding.
func NewLengths(cfg *pb.ModelConfig) *Lengths {
	if spec := config.PaddingOf(cfg); spec != nil {
		return &Lengths{spec}
	}
	return nil
}

// of returns r's length, or 0 if r must run as it is: it is empty or beyond the last
// bucket, its inputs disagree, or it has left out an optional mask.
func (l *Lengths) of(r *infer.Request) int64 {
	var length int64
	for i := range r.Inputs {
		if input, ok := l.spec.Inputs[r.Inputs[i].Name]; ok {
			size := r.Inputs[i].Shape[input.Axis]
			if size == 0 || length != 0 && size != length {
				return 0
			}
			length = size
		}
	}
	lacks := func(mask string) bool { return tensor.Find(r.Inputs, mask) == nil }
	if length > l.spec.Buckets[len(l.spec.Buckets)-1] || slices.ContainsFunc(l.spec.Masks, lacks) {
		return 0
	}
	return length
}

// Buckets counts them.
func (l *Lengths) Buckets() int { return len(l.spec.Buckets) }

// Bucket numbers r's bucket from 1, or returns 0 if r must run as it is.
func (l *Lengths) Bucket(r *infer.Request) int {
	length := l.of(r)
	if length == 0 {
		return 0
	}
	shorter, _ := slices.BinarySearch(l.spec.Buckets, length)
	return shorter + 1
}

// SameBucket reports whether padding would give a and b the same shapes. Only their
// lengths can differ, as no other dimension of such a model varies.
func (l *Lengths) SameBucket(a, b *infer.Request) bool {
	bucket := l.Bucket(a)
	return bucket > 0 && bucket == l.Bucket(b) &&
		slices.EqualFunc(a.Inputs, b.Inputs, func(x, y tensor.Tensor) bool { return x.Name == y.Name })
}
