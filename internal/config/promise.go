package config

import "neso/internal/llm"

// PromisesText reports whether a resolved draft is sure to be a language model's once
// it is complete. A model whose own code declares its tensors is not known to be.
func (d *Draft) PromisesText() bool {
	return d.Config().GetBackend() == llamaCPP.backend || llm.HasTextTensors(d.Config())
}
