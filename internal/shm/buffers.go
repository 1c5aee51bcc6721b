package shm

import (
	"math/bits"
	"sync"

	"neso/internal/infer"
	"neso/internal/memory"
)

// Buffers come in powers of two, which Go aligns for any element, up to 256 MiB.
const leastClass, mostClass = 6, 28

// idle has the buffers of ended requests. A new one would cost more, to zero and to
// fault in, than the copy that fills it.
var idle [mostClass + 1]sync.Pool

func classOf(size int) int { return max(bits.Len(uint(max(size, 1)-1)), leastClass) }

// takeBuffer returns at least size bytes, which may hold anything.
func takeBuffer(size int) (*[]byte, error) {
	if class := classOf(size); class <= mostClass {
		if buffer, ok := idle[class].Get().(*[]byte); ok {
			return buffer, nil
		}
		size = 1 << class
	}
	var buffer []byte
	err := memory.Process.Allocate(int64(size), func() uintptr {
		buffer = make([]byte, size)
		return 0 // it is filled at once
	})
	if err != nil {
		return nil, infer.Errorf(infer.Unavailable, "no memory for a copy: %w; retry later, or send less at once", err)
	}
	return &buffer, nil
}

func putBuffer(buffer *[]byte) {
	if class := classOf(len(*buffer)); class <= mostClass {
		idle[class].Put(buffer)
	}
}
