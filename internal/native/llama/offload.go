package llama

import (
	"fmt"
	"runtime"
	"strconv"
	"unsafe"

	"neso/internal/native/libc"
)

// maxCards is llama.cpp's limit, and the length of the list of shares that it reads.
const maxCards = 16

// An Offload puts a model's layers, and their part of each context, on cards.
type Offload struct {
	// Cards are CUDA's ordinals.
	Cards []int
	// Layers is how many go there, from the last. 0 is all.
	Layers int
	// ByTensor gives each card a part of every layer, instead of some layers.
	ByTensor bool
	// Shares are the cards' proportions. Without them, those of their free memory apply.
	Shares []float32
}

// HasCard reports whether this build has CUDA, and has found that card with it.
func (l *Library) HasCard(ordinal int) bool { return l.card(ordinal) != 0 }

func (l *Library) card(ordinal int) handle {
	return l.deviceNamed.call(uintptr(unsafe.Pointer(libc.CString("CUDA" + strconv.Itoa(ordinal)))))
}

// apply points params at memory that pinner holds.
func (o *Offload) apply(params *modelParams, deviceOf func(ordinal int) handle, pinner *runtime.Pinner) error {
	if len(o.Cards) > maxCards {
		return fmt.Errorf("llama.cpp can span %d cards, and not %d; list fewer in gpus", maxCards, len(o.Cards))
	}
	devices, shares := new([maxCards + 1]handle), new([maxCards]float32)
	pinner.Pin(devices)
	pinner.Pin(shares)
	for i, ordinal := range o.Cards {
		if devices[i] = deviceOf(ordinal); devices[i] == 0 {
			return fmt.Errorf("this build of llama.cpp does not see GPU %d", ordinal)
		}
	}
	params.devices, params.n_gpu_layers, params.split_mode = uintptr(unsafe.Pointer(devices)), -1, LLAMA_SPLIT_MODE_LAYER
	if o.Layers > 0 {
		params.n_gpu_layers = int32(o.Layers)
	}
	if o.ByTensor && len(o.Cards) > 1 {
		params.split_mode = LLAMA_SPLIT_MODE_TENSOR
	}
	if copy(shares[:], o.Shares) > 0 {
		params.tensor_split = uintptr(unsafe.Pointer(shares))
	}
	return nil
}
