package worker

import (
	"errors"
	"fmt"
	"io"

	"neso/internal/infer"
)

const socketDescriptor = 3

// A Child is what a worker written in Go does.
type Child struct {
	// Execute is backend.Instance's. The requests lack Rows, which the child can tell
	// from its configuration.
	Execute func(instance int, b *infer.Batch)
	// Go, if set, starts each function that calls Execute, in place of a new goroutine.
	// It is called on the link's reader, and must not wait.
	Go func(instance int, execute func())
	// Streams, if set, reports whether an instance may finish requests long before its
	// Execute returns. Their final responses then leave at once, and not in one write.
	Streams func(instance int) bool
	// Methods must have "close".
	Methods Methods
}

// Serve is the main function of such a worker. It returns when the server has
// closed the socket.
func Serve(makeChild func(*Link) Child) error {
	file, err := pollable(socketDescriptor)
	if err != nil {
		return fmt.Errorf("this command is for the server to start: %w", err)
	}
	var child Child
	l := newLink(file, func(d *delivery) {
		execute := func() {
			d.execute(func(b *infer.Batch) { child.Execute(d.instance, b) }, child.Streams != nil && child.Streams(d.instance))
		}
		if child.Go != nil {
			child.Go(d.instance, execute)
		} else {
			go execute()
		}
	}, nil)
	child = makeChild(l)
	l.methods = child.Methods
	err = l.read()
	l.end(err)
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
