package cli

import (
	"context"
	"errors"
	"io"
)

var errInterrupted = errors.New("interrupted")

// unlessDone abandons read when ctx ends, as nothing can interrupt a read of the
// standard input. The process is then about to exit.
func unlessDone[T any](ctx context.Context, read func() (T, error)) (none T, _ error) {
	var value T
	done := make(chan error, 1)
	go func() {
		var err error
		value, err = read()
		done <- err
	}()
	select {
	case err := <-done:
		return value, err
	case <-ctx.Done():
		return none, errInterrupted
	}
}

// An interruptible reader gives up at a signal, which does not end a read from a terminal.
type interruptible struct {
	ctx  context.Context
	next io.Reader
}

func (r interruptible) Read(p []byte) (int, error) {
	buffer := make([]byte, min(len(p), 64<<10)) // an abandoned read must not write to p
	n, err := unlessDone(r.ctx, func() (int, error) { return r.next.Read(buffer) })
	return copy(p, buffer[:n]), err
}
