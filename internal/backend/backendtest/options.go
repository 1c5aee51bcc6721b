package backendtest

import (
	"log/slog"

	"neso/internal/backend/kit"
	"neso/internal/cpu"
	"neso/internal/runtimes"
)

// Options are for a backend on the CPU. They use the runtime in the user's cache, and
// install it there if need be.
func Options(d *kit.Definition, threads int) kit.Options {
	opts := d.Locate(runtimes.Finder{}, kit.Options{Budget: cpu.NewBudget(threads), Log: slog.New(slog.DiscardHandler)})
	opts.GPU = kit.GPURuntime{}
	return opts
}
