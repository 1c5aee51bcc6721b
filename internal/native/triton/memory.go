package triton

import (
	"fmt"
	"log/slog"

	"neso/internal/tensor"
)

// Cards are the server's GPUs, by ordinal.
type Cards interface {
	Allocate(card, size int) ([]byte, *tensor.Block, error)
	// Copy is for tensors of which at least one is on a card.
	Copy(to, from *tensor.Tensor) error
}

func (h *Host) allocate(buffer *cBuffer, isOutput uint64) uintptr {
	if buffer.memoryType != memoryGPU {
		// Backends ask for pinned memory on the CPU too, where it would gain nothing.
		if buffer.memoryType == memoryPinned && h.usesCards.Load() && !h.warnedOfPinned.Swap(true) {
			h.server.Log(slog.LevelWarn, "", 0, "TRITONBACKEND_MemoryManagerAllocate gives pageable memory for CPU_PINNED, so copies to a card are slower; use cudaHostAlloc")
		}
		return 0 // the library uses its heap
	}
	size := int(buffer.data.count)
	data, block, err := h.server.Allocate(int(buffer.device), size)
	if err != nil && isOutput != 0 {
		// A backend only states a preference, and must take the host.
		buffer.memoryType, buffer.device = memoryCPU, 0
		return 0
	} else if err != nil {
		return h.giveError(fmt.Errorf("cannot allocate %d bytes: %w", size, err))
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	buffer.data, buffer.token = listOf(data), h.newHandle()
	h.allocated[buffer.token] = block
	return 0
}

// takeBack returns the block that allocate gave a token, and forgets it.
func (h *Host) takeBack(token uint64) *tensor.Block {
	h.mu.Lock()
	defer h.mu.Unlock()
	block := h.allocated[token]
	delete(h.allocated, token)
	return block
}

func (h *Host) free(token uint64) { (&tensor.Tensor{Block: h.takeBack(token)}).Release() }

func (h *Host) copy(to, from *cBuffer) uintptr {
	if from.data.count == 0 {
		return 0
	}
	return h.giveError(h.server.Copy(new(to.view()), new(from.view())))
}

// fetch replaces a tensor that is on a card by a copy on the heap.
func (h *Host) fetch(t *tensor.Tensor) error {
	fetched := tensor.Tensor{Name: t.Name, Type: t.Type, Shape: t.Shape, Data: make([]byte, len(t.Data))}
	err := h.server.Copy(&fetched, t)
	t.Release()
	*t = fetched
	return err
}
