// Package sequence is the scheduler for models that keep state between requests.
package sequence

import (
	"log/slog"

	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/sched"
)

// Options say what a scheduler feeds.
type Options struct {
	Config *pb.ModelConfig
	// Dir is the model's folder, which has initial_state.
	Dir       string
	Instances []sched.Executor
	Gate      sched.Gate
	// Hold keeps the version loaded, through swaps and evictions, until release is
	// called. Each live sequence holds it. It may be called only during Submit, and
	// neither it nor release takes a lock.
	Hold func() (release func())
	Log  *slog.Logger
}

// New returns a scheduler that is also a sched.Stateful.
func New(Options) (sched.Scheduler, error) {
	return nil, infer.Errorf(infer.Unsupported, "sequences are not supported")
}
