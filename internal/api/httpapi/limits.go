package httpapi

import (
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/valyala/fasthttp"

	"neso/internal/access"
	"neso/internal/infer"
	"neso/internal/overload"
)

// A body may have maxChunks chunks, or more if they average fairChunk bytes.
const maxChunks, fairChunk = 1 << 16, 1 << 10

var (
	errTooManyChunks = fmt.Errorf("it has more than %d chunks; send chunks of at least %d bytes, or a Content-Length", maxChunks, fairChunk)
	errSlowSender    = infer.Invalidf("the request arrived too slowly; send it faster, or raise --client-timeout")
)

// admitRoute lets only health checks through on a connection past the limit.
func (x *exchange) admitRoute(r *route) error {
	if x.conn.surplus && r.getAction != access.Probe {
		return x.server.options.Limits.RefuseConnection()
	}
	return nil
}

// admitDecoded is the hold's Admit, once it counts the tensors that were made from JSON.
func (x *exchange) admitDecoded(r *infer.Request) error {
	x.hold.Add(x.decoder.Decoded())
	if err := x.hold.Admit(r.Sequence); err != nil {
		return x.aboutModel(err)
	}
	return nil
}

// setStatus says when to retry a 503, whether a limit or a model's queue gave it.
func setStatus(ctx *fasthttp.RequestCtx, status int) {
	if ctx.SetStatusCode(status); status == fasthttp.StatusServiceUnavailable {
		ctx.Response.Header.Set("Retry-After", strconv.Itoa(int(overload.RetryAfter/time.Second)))
	}
}

// progress is told how much of a body has come, and how much had when the watcher was last
// shown a step. It returns the new value of that.
func (x *exchange) progress(seen, received, size int) int {
	if received-seen < x.server.options.Limits.Stride(size) {
		return seen
	}
	x.conn.enter(receiving)
	return received
}

// unreadable explains an error in reading the body.
func (x *exchange) unreadable(err error) error {
	if x.conn.expired.Load() {
		return errSlowSender
	}
	return infer.Invalidf("cannot read the request's body: %w", err)
}

func errShortBody(declared, received int) error {
	return infer.Invalidf("expected a body of %d bytes, as Content-Length says, got %d", declared, received)
}

// A chunkedBody refuses a body in very many small chunks. fasthttp hides them, but no read
// spans two. So a read begins a chunk, unless the one before was cut short by its buffer or
// by the socket's. Reads that went to the socket are left out, so the count is never too high.
type chunkedBody struct {
	stream       io.Reader
	conn         *conn
	chunks, size int
	filled       bool
}

func (b *chunkedBody) Read(p []byte) (int, error) {
	before := b.conn.reads
	n, err := b.stream.Read(p)
	if n > 0 && !b.filled && b.conn.reads == before {
		b.chunks++
	}
	b.filled, b.size = n == len(p), b.size+n
	if b.chunks > max(maxChunks, b.size/fairChunk) {
		return n, errTooManyChunks
	}
	return n, err
}
