package batching

import (
	"math/bits"
	"sync"

	"neso/internal/tensor"
)

// minBuffer is a cache line, which is also the widest vector load.
const minBuffer = 64

// pools[n] holds buffers of 1<<n bytes. All models share them, so an idle one
// keeps none, and small batches do not keep a large buffer from the collector.
var pools [bits.UintSize]sync.Pool

// A scratch lends aligned memory for the length of one run.
type scratch struct {
	lent     []*[]byte
	onDevice []tensor.Tensor
}

// take returns size bytes that may hold anything.
func (s *scratch) take(size int) []byte {
	class := sizeClass(size)
	buffer, ok := pools[class].Get().(*[]byte)
	if !ok {
		buffer = new(tensor.AsBytes(make([]uint64, 1<<class/8)))
	}
	s.lent = append(s.lent, buffer)
	return (*buffer)[:size:size]
}

func (s *scratch) release() {
	for _, buffer := range s.lent {
		pools[sizeClass(len(*buffer))].Put(buffer)
	}
	clear(s.lent)
	tensor.ReleaseAll(s.onDevice)
	s.lent, s.onDevice = s.lent[:0], s.onDevice[:0]
}

func sizeClass(size int) int { return bits.Len(uint(max(size, minBuffer) - 1)) }
