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
		go d.execute(func(b *infer.Batch) { child.Execute(d.instance, b) })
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
