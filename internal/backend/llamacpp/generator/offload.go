package generator

import (
	"context"
	"fmt"

	"neso/internal/native/llama"
)

// offload loads the model onto its cards, if it has any and is not there. It runs on the
// loop, before each new context. The mapped model stays, for its vocabulary.
func (g *Generator) offload() error {
	if g.options.Offload == nil || g.runner.model != g.model {
		return nil
	}
	model, err := g.library.LoadModel(context.Background(), g.options.Paths, llama.ModelOptions{Offload: g.options.Offload})
	if err != nil {
		return fmt.Errorf("on GPUs %v: %w; if memory is short, list more gpus, lower the parameter gpu_layers, or quantize", g.options.Offload.Cards, err)
	}
	g.runner.model = model
	g.offloaded.Store(model.Offloaded)
	return nil
}

// dropOffloaded frees the cards, after the contexts are freed.
func (g *Generator) dropOffloaded() {
	if g.options.Offload != nil && g.runner.model != g.model {
		g.runner.model.Close()
		g.runner.model = g.model
		g.offloaded.Store(0)
	}
}
