package generator

import (
	"strconv"
	"strings"
	"sync"
	"testing"

	"neso/internal/backend/llamacpp/gguf/gguftest"
	"neso/internal/backend/llamacpp/pin"
	"neso/internal/gpu/gputest"
	"neso/internal/native/llama"
	"neso/internal/runtimes"
)

// With no card to go to, an offloaded model has all of its life on the CPU.
func TestParkingDropsTheOffloadedModelAndARequestLoadsIt(t *testing.T) {
	g := open(t, gguftest.Options{}, Options{Offload: &llama.Offload{}, Repack: RepackFirst})
	offloaded := func() (is bool) {
		_ = g.loop.do(func() error { is = g.runner.model != g.model; return nil })
		return is
	}
	prompt := bytesOf("Once upon a time")
	for _, wake := range []func() error{
		g.Resume,
		func() error { return collect(t.Context(), g.Generate, greedy(prompt, 1)).err },
		func() error { _, err := g.Embed(t.Context(), prompt, 0); return err },
	} {
		if err := g.Park(); err != nil || offloaded() {
			t.Fatalf("parked with %v, and the offloaded model is there: %v", err, offloaded())
		}
		if err := wake(); err != nil || !offloaded() {
			t.Fatalf("woke with %v, and the offloaded model is there: %v", err, offloaded())
		}
		checkGreedy(t, g, prompt, collect(t.Context(), g.Generate, greedy(prompt, 20)).texts[0], 0.01)
	}
	if g.runner.throttle != nil || g.options.Repack != RepackNever {
		t.Error("it is throttled or repacked")
	}
}

func TestACardThatTheLibraryLacksIsAnError(t *testing.T) {
	_, err := Open(Options{Library: library(t), Paths: gguftest.Write(t, t.TempDir(), gguftest.Options{}), Offload: &llama.Offload{Cards: []int{3}}})
	if err == nil || !strings.Contains(err.Error(), "does not see GPU 3") {
		t.Errorf("got %v", err)
	}
}

func TestGPUAnswersAsTheCPUDoes(t *testing.T) {
	if !gputest.Real() {
		t.Skip("simulated cards run no kernels")
	}
	if len(gputest.Cards(t)) == 1 {
		t.Setenv("GGML_CUDA_DEVICES", "2") // llama.cpp then takes the card for two
	}
	path, err := pin.GPU.Find(t.Context(), runtimes.Finder{})
	if err != nil {
		t.Fatal(err)
	}
	for name, offload := range map[string]llama.Offload{
		"whole":    {Cards: []int{0}},
		"partly":   {Cards: []int{0}, Layers: 2},
		"layers":   {Cards: []int{0, 1}},
		"unevenly": {Cards: []int{1, 0}, Shares: []float32{3, 1}},
		"tensors":  {Cards: []int{0, 1}, ByTensor: true},
	} {
		t.Run(name, func(t *testing.T) {
			model := gguftest.Write(t, t.TempDir(), gguftest.Options{ContextLength: 1024, Layers: 4, Width: 256})
			g, err := Open(Options{Library: path, Paths: model, Threads: 2, MaxSequences: 6, CacheTokens: 700, Offload: &offload})
			if err != nil {
				t.Fatal(err)
			}
			defer g.Close()
			for range 2 {
				onCards, all := g.offloaded.Load(), g.model.Size
				if t.Logf("%d of %d bytes are on cards; the host has %+v", onCards, all, g.Memory()); onCards == 0 || (onCards < all/2) != (offload.Layers > 0) {
					t.Error("that is not what was asked for")
				}
				checkCrowd(t, g)
				if _, err := g.Embed(t.Context(), bytesOf("embed"), 0); err != nil {
					t.Error(err)
				}
				if err := g.Park(); err != nil || g.offloaded.Load() != 0 {
					t.Fatalf("parked with %v", err)
				}
				if err := g.Resume(); err != nil {
					t.Fatal(err)
				}
			}
		})
	}
}

// checkCrowd makes the cache grow, share prefixes and preempt, and checks each token on the CPU.
func checkCrowd(t *testing.T, g *Generator) {
	prompts, answers := make([][]int32, 10), make([]outcome, 10)
	var clients sync.WaitGroup
	for i := range prompts {
		prompts[i] = bytesOf(strings.Repeat("shared "+strconv.Itoa(i%3), 12) + strings.Repeat(strconv.Itoa(i), 5*i))
		clients.Go(func() { answers[i] = collect(t.Context(), g.Generate, greedy(prompts[i], 120)) })
	}
	clients.Wait()
	for i, answer := range answers {
		if answer.err != nil || len(answer.texts[0]) != 120 {
			t.Fatalf("request %d: %+v", i, answer)
		}
		checkGreedy(t, g, prompts[i], answer.texts[0], 0.1)
	}
}
