package overload

import (
	"math/bits"
	"sync"
	"time"
)

// keepFor is the least time that an unused buffer is kept, and half of the most.
const keepFor = 2 * time.Second

// A bufferPool keeps large bodies' buffers for the next requests. Left to the
// collector they would double the heap, and a sync.Pool keeps one for each processor.
type bufferPool struct {
	most int64 // bytes to keep

	mu           sync.Mutex
	fresh, stale map[int][][]byte // by capacity
	kept         int64
	aging        bool // a timer is set
}

// sizeClass rounds up by an eighth at most.
func sizeClass(size int) int {
	step := 1 << max(bits.Len(uint(size))-4, 0)
	return (size + step - 1) / step * step
}

// take returns an empty buffer with room for size bytes, or nil.
func (p *bufferPool) take(size int) []byte {
	class := sizeClass(size)
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, generation := range [...]map[int][][]byte{p.fresh, p.stale} {
		if buffers := generation[class]; len(buffers) > 0 {
			last := len(buffers) - 1
			buffer := buffers[last]
			buffers[last], generation[class] = nil, buffers[:last]
			p.kept -= int64(class)
			return buffer[:0]
		}
	}
	return nil
}

func (p *bufferPool) put(buffer []byte) {
	class := cap(buffer)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.kept >= p.most {
		return
	}
	if p.fresh == nil {
		p.fresh = map[int][][]byte{}
	}
	p.fresh[class] = append(p.fresh[class], buffer)
	p.kept += int64(class)
	if !p.aging {
		p.aging = true
		time.AfterFunc(keepFor, p.age)
	}
}

func (p *bufferPool) age() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for class, buffers := range p.stale {
		p.kept -= int64(class * len(buffers))
	}
	p.fresh, p.stale = nil, p.fresh
	if p.aging = p.kept > 0; p.aging {
		time.AfterFunc(keepFor, p.age)
	}
}
