package worker

import (
	"bytes"
	"testing"

	"neso/internal/gpu/gputest"
	"neso/internal/infer"
	"neso/internal/tensor"
)

func TestGPUTensorsComeBackWhereTheyAreWanted(t *testing.T) {
	cards := gputest.Cards(t)
	card := cards[len(cards)-1]
	w, _ := start(t, nil)
	originals := []tensor.Tensor{filled("kept", 3<<20), filled("fetched", 1<<20), filled("small", maxInlineSize)}
	r := infer.Request{Outputs: []infer.RequestedOutput{{Name: "kept", OnDevice: true}, {Name: "fetched"}, {Name: "small", OnDevice: true}}}
	for _, original := range originals {
		r.Inputs = append(r.Inputs, gputest.On(t, card, original))
	}
	defer tensor.ReleaseAll(r.Inputs)
	for range 3 {
		response := <-send(t.Context(), w, r)
		if response.Err != nil {
			t.Fatal(response.Err)
		}
		for i := range originals {
			output := &response.Outputs[i]
			if output.OnDevice() != (i == 0) || i == 0 && output.Place().Device != card.Ordinal || !bytes.Equal(gputest.Bytes(t, output), originals[i].Data) {
				t.Errorf("%s is in %v, or has changed", output.Name, output.Place())
			}
		}
		response.Release()
	}
}

func TestGPUTensorOutlivesTheWorkerThatMadeIt(t *testing.T) {
	card, original := gputest.Cards(t)[0], filled("x", 5<<20)
	w, _ := start(t, nil)
	inputs := []tensor.Tensor{gputest.On(t, card, original)}
	defer tensor.ReleaseAll(inputs)
	response := <-send(t.Context(), w, infer.Request{Inputs: inputs, Outputs: []infer.RequestedOutput{{Name: "x", OnDevice: true}}})
	defer response.Release()
	if response.Err != nil || !response.Outputs[0].OnDevice() {
		t.Fatalf("no tensor on the card; error %v", response.Err)
	}
	wantText(t, (<-send(t.Context(), w, infer.Request{ID: "crash", Inputs: inputs})).Err, "killed")
	if !bytes.Equal(gputest.Bytes(t, &response.Outputs[0]), original.Data) {
		t.Error("its bytes have changed")
	}
}
