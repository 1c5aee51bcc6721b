package engine

import (
	"context"

	"neso/internal/lifecycle"
	"neso/internal/repository"
)

// Rehearse takes the place of Start, and loads only one model.
func (e *Engine) Rehearse(ctx context.Context, model repository.Model) lifecycle.Rehearsal {
	return e.models.Rehearse(ctx, model)
}
