package httpapi

import (
	"errors"
	"io"
	"sync"

	"github.com/valyala/fasthttp"

	"neso/internal/api/httpapi/codec"
	"neso/internal/infer"
	"neso/internal/overload"
	"neso/internal/trace"
)

// An exchange is one request and its response, with the memory that both need.
// Exchanges are pooled, so a steady load allocates nothing.
type exchange struct {
	server *Server
	conn   *conn
	http   *fasthttp.RequestCtx
	// The model and version that the path names, if it does.
	model   string
	version int64

	names   codec.Names
	decoder codec.Decoder
	request infer.Request
	trace   *trace.Call

	received, inflated []byte // the request's body
	reply, deflated    []byte // the response's body
	hold               overload.Hold
	lent               infer.Response // whose outputs are the rest of the body
}

var exchanges = sync.Pool{New: func() any { return new(exchange) }}

func (x *exchange) release() {
	x.endTrace()
	x.server, x.conn, x.http = nil, nil, nil
	x.request = infer.Request{}
	x.decoder.Reset()
	x.lent.Release()
	x.lent = infer.Response{}
	x.hold.Release()
	x.received, x.inflated = recycleBody(x.received), recycleBody(x.inflated)
	x.reply, x.deflated = codec.Recycle(x.reply), codec.Recycle(x.deflated)
	exchanges.Put(x)
}

// recycleBody lets go of a large buffer, which was the hold's.
func recycleBody(buffer []byte) []byte {
	if cap(buffer) > overload.Small {
		return nil
	}
	return codec.Recycle(buffer)
}

// body reads and decompresses the request's body. The byte at offset aligned
// lands on an 8-byte boundary, so that the binary tensor there needs no copy.
func (x *exchange) body(aligned int) ([]byte, error) {
	header := &x.http.Request.Header
	limit, padding := x.server.options.MaxInputSize, -aligned&7
	coding, err := parseContentEncoding(header.ContentEncoding())
	if err != nil {
		return nil, err
	}
	stream, declared := x.http.RequestBodyStream(), header.ContentLength()
	if stream == nil {
		return nil, nil
	}
	if int64(declared) > limit {
		return nil, codec.TooLarge("the request's body is", limit)
	}

	if declared < 0 {
		stream = &chunkedBody{stream: stream, conn: x.conn}
	}
	x.received, err = x.fill(x.received, padding, stream, declared)
	if lacksRoom(err) {
		return nil, err
	}
	body := x.received[padding:]
	switch {
	case errors.Is(err, errOverLimit):
		x.http.SetConnectionClose()
		return nil, codec.TooLarge("the request's body is", limit)
	case err != nil:
		x.http.SetConnectionClose()
		return nil, x.unreadable(err)
	case len(body) < declared:
		return nil, errShortBody(declared, len(body))
	case coding == nil:
		return body, nil
	}

	err = coding.decompress(body, func(r io.Reader) (err error) {
		x.inflated, err = x.fill(x.inflated, padding, r, -1)
		return err
	})
	switch {
	case errors.Is(err, errOverLimit):
		return nil, codec.TooLarge("the request's body, once decompressed, is", limit)
	case lacksRoom(err):
		return nil, err
	case err != nil:
		return nil, infer.Invalidf("expected a body in the %s format, as Content-Encoding says: %w", coding.format, err)
	default:
		return x.inflated[padding:], nil
	}
}

var errOverLimit = errors.New("over the input size limit")

func lacksRoom(err error) bool { return err != nil && infer.CodeOf(err) == infer.Unavailable }

// fill reads r to its end into buffer, after some padding. The declared size,
// negative if unknown, only caps the growth: memory follows the bytes that come.
func (x *exchange) fill(buffer []byte, padding int, r io.Reader, declared int) ([]byte, error) {
	limit := int(x.server.options.MaxInputSize)
	most := declared
	if declared < 0 {
		most = limit
	}
	// One byte more leaves room for the read that finds the end, or the excess.
	most += padding + 1
	buffer, err := x.hold.Extend(buffer[:0], most, declared >= 0)
	if err != nil {
		return buffer, err
	}
	buffer = buffer[:padding]
	for seen := 0; ; {
		if len(buffer) == cap(buffer) {
			if buffer, err = x.hold.Extend(buffer, most, declared >= 0); err != nil {
				return buffer, err
			}
		}
		n, err := r.Read(buffer[len(buffer):cap(buffer)])
		buffer = buffer[:len(buffer)+n]
		switch {
		case len(buffer)-padding > limit:
			return buffer, errOverLimit
		case errors.Is(err, io.EOF):
			return buffer, nil
		case err != nil:
			return buffer, err
		}
		seen = x.progress(seen, len(buffer), max(declared, len(buffer)))
	}
}

// send makes body, which must be x's own memory, the response.
func (x *exchange) send(contentType string, body []byte) {
	x.hold.Add(len(body))
	x.http.SetContentType(contentType)
	x.http.Response.SetBodyRaw(body)
}
