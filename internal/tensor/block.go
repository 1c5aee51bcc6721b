package tensor

import "sync/atomic"

// Memory is a kind of place where bytes can be.
type Memory uint8

// The kinds of memory.
const (
	Heap   Memory = iota // private to this process: Go's heap or a native library's
	Shared               // mapped by other processes too
	Device               // on an accelerator
)

// A Place says where bytes are.
type Place struct {
	Memory Memory
	Device int // the accelerator's ordinal, for Device memory
}

// A Block is memory that the garbage collector does not manage. Several tensors
// may share one, as the rows of a batch's output do; the last Release frees it.
type Block struct {
	place      Place
	references atomic.Int32
	free       func()
}

// NewBlock returns a block with one reference, which the first tensor to name
// it takes over. free may be called on any goroutine.
func NewBlock(place Place, free func()) *Block {
	b := &Block{place: place, free: free}
	b.references.Store(1)
	return b
}

func (b *Block) retain() {
	if b.references.Add(1) <= 1 {
		panic("tensor: block retained after it was freed")
	}
}

func (b *Block) release() {
	switch left := b.references.Add(-1); {
	case left == 0:
		b.free()
	case left < 0:
		panic("tensor: block released after it was freed")
	}
}
