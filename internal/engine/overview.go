package engine

import (
	"neso/internal/lifecycle"
	"neso/internal/pb"
)

// Summaries is the manager's.
func (e *Engine) Summaries() []lifecycle.Summary { return e.models.Summaries() }

// KnownConfig is the manager's.
func (e *Engine) KnownConfig(model string, version int64) (cfg *pb.ModelConfig, completed bool, err error) {
	return e.models.KnownConfig(model, version)
}

// Usage is the manager's.
func (e *Engine) Usage() lifecycle.Usage { return e.models.Usage() }

// Draining reports whether the server is on its way out.
func (e *Engine) Draining() bool { return e.draining.Load() }
