package worker

import (
	"context"
	"log/slog"
	"os"
)

// A Helper is a process that is started as a worker is, and so cannot outlive the
// server, but speaks a protocol of its own.
type Helper struct{ process *process }

// StartHelper logs the helper's output. The caller must Close it.
func StartHelper(ctx context.Context, launch Launcher, log *slog.Logger) (*Helper, error) {
	p, err := startProcess(ctx, launch, log)
	if err != nil {
		return nil, err
	}
	return &Helper{p}, nil
}

// PID is its process's id, and its group's.
func (h *Helper) PID() int { return h.process.pid }

// Socket leads to its descriptor 3.
func (h *Helper) Socket() *os.File { return h.process.socket }

// Wait returns when it has ended, with an error that says how unless its status was 0.
func (h *Helper) Wait() error {
	<-h.process.exited
	return h.process.status
}

// Close kills its process group, and waits for it. It may be called again.
func (h *Helper) Close() {
	h.process.kill()
	closeFiles(h.process.socket)
}
