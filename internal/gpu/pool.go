package gpu

import (
	"errors"
	"math/bits"
	"slices"
	"sync"

	"neso/internal/native/cuda"
	"neso/internal/tensor"
)

// minBlock is the alignment that CUDA gives, and kernels assume.
const minBlock = 256

// maxIdleBytes of freed tensors' memory stay on each card for the next.
const maxIdleBytes = 256 << 20

// A pool keeps one card's freed blocks, since freeing one waits for all work on the card.
type pool struct {
	device *Device

	mu        sync.Mutex
	idle      [][]byte // least recently used first
	idleBytes int64
}

var pools sync.Map // by ordinal

func poolOf(d *Device) *pool {
	known, ok := pools.Load(d.Ordinal)
	if !ok {
		known, _ = pools.LoadOrStore(d.Ordinal, &pool{device: d})
	}
	p, _ := known.(*pool)
	return p
}

// Alloc returns size bytes on d that may hold anything, as a tensor's Data and Block.
func Alloc(d *Device, size int) ([]byte, *tensor.Block, error) {
	p := poolOf(d)
	memory, err := p.take(1 << bits.Len(uint(max(size, minBlock)-1)))
	if err != nil {
		return nil, nil, err
	}
	return memory[:size:size], tensor.NewBlock(PlaceOf(d), func() { p.put(memory) }), nil
}

func (p *pool) take(size int) ([]byte, error) {
	if memory := p.reuse(size); memory != nil {
		return memory, nil
	}
	address, err := p.device.Alloc(size)
	if errors.Is(err, cuda.ErrOutOfMemory) {
		p.trim(0)
		address, err = p.device.Alloc(size)
	}
	if err != nil {
		return nil, err
	}
	return address.Bytes(size), nil
}

func (p *pool) reuse(size int) []byte {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, memory := range slices.Backward(p.idle) {
		if len(memory) == size {
			p.idle, p.idleBytes = slices.Delete(p.idle, i, i+1), p.idleBytes-int64(size)
			return memory
		}
	}
	return nil
}

func (p *pool) put(memory []byte) {
	p.mu.Lock()
	p.idle, p.idleBytes = append(p.idle, memory), p.idleBytes+int64(len(memory))
	p.mu.Unlock()
	p.trim(maxIdleBytes)
}

func (p *pool) trim(limit int64) {
	var surplus [][]byte
	p.mu.Lock()
	for p.idleBytes > limit {
		surplus = append(surplus, p.idle[0])
		p.idleBytes -= int64(len(p.idle[0]))
		p.idle = slices.Delete(p.idle, 0, 1)
	}
	p.mu.Unlock()
	for _, memory := range surplus {
		_ = p.device.Free(cuda.PointerTo(memory)) // it fails only with the context, as the next use reports
	}
}
