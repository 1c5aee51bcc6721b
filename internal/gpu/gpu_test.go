package gpu_test

import (
	"bytes"
	"runtime/debug"
	"testing"

	"neso/internal/gpu"
	"neso/internal/gpu/gputest"
	"neso/internal/native/cuda"
	"neso/internal/tensor"
)

func text(value string) tensor.Tensor {
	return tensor.Tensor{Type: tensor.Uint8, Shape: tensor.Shape{int64(len(value))}, Data: []byte(value)}
}

func TestGPUJoinsPartsFromAnywhere(t *testing.T) {
	cards := gputest.Cards(t)
	parts := []tensor.Tensor{gputest.On(t, cards[0], text("near ")), text("host "), text(""), gputest.On(t, cards[len(cards)-1], text("far"))}
	defer tensor.ReleaseAll(parts)
	var joined tensor.Tensor
	var err error
	if joined.Data, joined.Block, err = gpu.Join(cards[0], &parts[0], &parts[1], &parts[2], &parts[3]); err != nil {
		t.Fatal(err)
	}
	if joined.Place() != gpu.PlaceOf(cards[0]) || !gpu.Aligned(&joined) {
		t.Errorf("it is at %p in %v", joined.Data, joined.Place())
	}
	if err := gpu.MoveToHost(&joined); err != nil || joined.OnDevice() || !bytes.Equal(joined.Data, []byte("near host far")) {
		t.Errorf("got %q, error %v", joined.Data, err)
	}
}

func TestGPUMemoryIsReusedOnlyOnceReleased(t *testing.T) {
	card := gputest.Cards(t)[0]
	first := gputest.On(t, card, text("a"))
	address, shared := cuda.PointerTo(first.Data), first
	shared.Retain()
	first.Release()
	second := gputest.On(t, card, text("b"))
	defer second.Release()
	shared.Release()
	third := gputest.On(t, card, text("c"))
	defer third.Release()
	if cuda.PointerTo(second.Data) == address || cuda.PointerTo(third.Data) != address {
		t.Errorf("the tensors were at %#x, %p and %p", address, second.Data, third.Data)
	}
}

func TestAFullCardGetsThePoolBack(t *testing.T) {
	card := gputest.Simulate(t)[1]
	for _, size := range []int{100 << 20, 1 << 30} {
		_, block, err := gpu.Alloc(card, size)
		if err != nil {
			t.Fatal(err)
		}
		(&tensor.Tensor{Block: block}).Release()
	}
	if free, _ := card.FreeMemory(); free != card.TotalMemory {
		t.Errorf("the pool keeps %d bytes", card.TotalMemory-free)
	}
}

// The other tests rely on this to show that the host never reads a card's memory.
func TestSimulatedMemoryFaultsOnTheHost(t *testing.T) {
	resident := gputest.On(t, gputest.Simulate(t)[0], text("a"))
	defer resident.Release()
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() { _ = recover() }()
	t.Errorf("read %d", resident.Data[0])
}
