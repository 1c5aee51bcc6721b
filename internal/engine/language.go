package engine

import (
	"context"
	"time"

	"neso/internal/infer"
	"neso/internal/lifecycle"
	"neso/internal/llm"
	"neso/internal/pb"
)

// LanguageModels implements api.Server.
func (e *Engine) LanguageModels() ([]llm.Listing, error) { return e.models.LanguageModels() }

// HoldLanguageModel implements api.Server.
func (e *Engine) HoldLanguageModel(ctx context.Context, model string, version int64) (llm.Held, error) {
	since := time.Now()
	v, err := e.models.Acquire(&infer.Request{Context: ctx, Model: model, Version: version})
	if err != nil {
		return nil, err
	}
	if v.Language == nil {
		v.Release()
		return nil, infer.Invalidf("model %s is not a language model: it needs the BYTES input '%s' and output '%s'; call it with infer",
			infer.Quote(model), llm.TextInput, llm.TextOutput)
	}
	return &held{e, v, since}, nil
}

type held struct {
	engine  *Engine
	version *lifecycle.Version
	since   time.Time
}

func (h *held) Version() int64          { return h.version.Number }
func (h *held) Config() *pb.ModelConfig { return h.version.Config }
func (h *held) Traits() *llm.Traits     { return h.version.Language }
func (h *held) Release()                { h.version.Release() }

// Submit dates r from the hold, so that the wake and the template count in its times.
func (h *held) Submit(r *infer.Request) error {
	r.Model, r.Blocking, r.Received, r.Batch = h.version.Name, false, h.since, nil
	h.version.Retain()
	return h.engine.schedule(r, h.version, &call{}, false)
}
