package server

import (
	"context"

	"neso/internal/lifecycle"
	"neso/internal/repository"
)

// Rehearse loads one model as Run would, but from its own files, and opens no port and
// no snapshot store. The caller must call unload.
func Rehearse(ctx context.Context, opts Options, model repository.Model) (_ lifecycle.Rehearsal, unload func(context.Context) error) {
	opts.Snapshots.Enabled, opts.GPUMetrics = false, false
	s := newServer(opts)
	return s.engine.Rehearse(ctx, model), func(ctx context.Context) error {
		defer s.stopBackends()
		return s.engine.Close(ctx)
	}
}
