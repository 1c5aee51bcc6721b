// Package frames is how bench/loadgen_systems.py talks to a system under test in another
// process. A frame is an id in 8 bytes, a length in 4, and that many bytes, all little-endian.
package frames

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"log"
	"os"
)

// A Frame is a query, or its answer. An answer with no bytes says that the first token has come.
type Frame struct {
	ID    uint64
	Bytes []byte
}

const (
	headerSize = 12
	bufferSize = 1 << 16
	backlog    = 1024
)

// Queries delivers standard input's frames, and is closed at its end.
func Queries() <-chan Frame {
	queries := make(chan Frame, backlog)
	go func() {
		defer close(queries)
		in, header := bufio.NewReaderSize(os.Stdin, bufferSize), make([]byte, headerSize)
		for {
			if _, err := io.ReadFull(in, header); errors.Is(err, io.EOF) {
				return
			} else if err != nil {
				log.Fatal(err)
			}
			f := Frame{binary.LittleEndian.Uint64(header), make([]byte, binary.LittleEndian.Uint32(header[8:]))}
			if _, err := io.ReadFull(in, f.Bytes); err != nil {
				log.Fatal(err)
			}
			queries <- f
		}
	}()
	return queries
}

// Answers returns a channel to standard output. Frames that wait together share a write.
func Answers() chan<- Frame {
	answers := make(chan Frame, backlog)
	go func() {
		var out []byte
		for f := range answers {
			out = binary.LittleEndian.AppendUint64(out, f.ID)
			out = binary.LittleEndian.AppendUint32(out, uint32(len(f.Bytes)))
			if out = append(out, f.Bytes...); len(answers) > 0 && len(out) < bufferSize {
				continue
			}
			if _, err := os.Stdout.Write(out); err != nil {
				log.Fatal(err)
			}
			out = out[:0]
		}
	}()
	return answers
}
