// Package worker runs a backend in a child process: the protocol that
// docs/workers.md describes, and the supervision of the process.
package worker

import (
	"encoding/binary"
	"errors"
)

type frameKind uint32

const (
	frameRequests frameKind = iota + 1
	frameResponse
	frameDone
	frameCancel
	frameCredit
	frameCall
	frameReturn
	frameSegment
	frameRelease
	frameRetire
	frameForget
	frameDeviceSegment
	frameComputed
	frameActivity

	lastFrameKind = frameActivity
)

const (
	frameHeaderSize = 8
	// maxFrameSize is far above any real frame, as large tensors travel apart.
	maxFrameSize = 1 << 30
	// maxInlineSize is about where copying through the socket costs more than a segment.
	maxInlineSize = 32 << 10
	// window is the responses of one stream that may be on their way.
	window = 16
)

var (
	le           = binary.LittleEndian
	errMalformed = errors.New("it sent a malformed frame")
)

func padded(size int) int { return (size + 7) &^ 7 }

func pad(out []byte) []byte { return append(out, make([]byte, padded(len(out))-len(out))...) }

// beginFrame appends a header to whole frames. endFrame completes it, given where it starts.
func beginFrame(out []byte, kind frameKind) []byte {
	return le.AppendUint32(le.AppendUint32(out, 0), uint32(kind))
}

func endFrame(out []byte, start int) []byte {
	le.PutUint32(out[start:], uint32(len(out)-start-frameHeaderSize))
	return pad(out)
}

// appendNumbers appends a frame whose body is only numbers.
func appendNumbers(out []byte, kind frameKind, numbers ...uint64) []byte {
	start := len(out)
	out = beginFrame(out, kind)
	for _, number := range numbers {
		out = le.AppendUint64(out, number)
	}
	return endFrame(out, start)
}

// A cursor reads a frame's body. Past the end it returns zeros, and sets short.
type cursor struct {
	rest  []byte
	short bool
}

func (c *cursor) bytes(size uint64) []byte {
	if size > uint64(len(c.rest)) {
		c.rest, c.short = nil, true
		return nil
	}
	taken := c.rest[:size:size]
	c.rest = c.rest[size:]
	return taken
}

// paddedBytes also skips the padding, which the last item of a frame may lack.
func (c *cursor) paddedBytes(size uint64) []byte {
	taken := c.bytes(size)
	c.rest = c.rest[min(len(c.rest), padded(len(taken))-len(taken)):]
	return taken
}

func (c *cursor) uint64() uint64 {
	if taken := c.bytes(8); taken != nil {
		return le.Uint64(taken)
	}
	return 0
}

func (c *cursor) uint32() uint32 {
	if taken := c.bytes(4); taken != nil {
		return le.Uint32(taken)
	}
	return 0
}
