package batcher

import (
	"context"
	"fmt"
	"log/slog"
	"runtime/debug"

	"neso/internal/infer"
)

// Each of these takes the model's name already quoted.

// Abandoned is the error of a request whose context ended before it ran.
func Abandoned(ctx context.Context, model string) error {
	return fmt.Errorf("model %s: the caller gave up before the request ran: %w", model, ctx.Err())
}

// Closed is the error of a request that a closed scheduler will not run.
func Closed(model string) error {
	return infer.Errorf(infer.Unavailable, "model %s is being unloaded; retry once it is ready again", model)
}

// Panicked logs the stack of a panic that has just been recovered, and returns
// the error of the requests that it left unanswered.
func Panicked(model string, cause any) error {
	err := infer.Errorf(infer.Internal, "model %s: the backend panicked: %s; the server's log has the stack", model, infer.Quote(fmt.Sprint(cause)))
	slog.Error("backend panicked", "error", err, "stack", string(debug.Stack()))
	return err
}
