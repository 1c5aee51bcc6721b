package httpapi

import (
	"io"
	"net"
	"strconv"
	"time"

	"github.com/valyala/fasthttp"

	"neso/internal/access"
	"neso/internal/api/httpapi/codec"
	"neso/internal/infer"
	"neso/internal/overload"
)

// leastLent is the size from which binary outputs are written from their own memory.
const leastLent = 256 << 10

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

func suggestRetry(ctx *fasthttp.RequestCtx, err error) {
	if overload.IsRefusal(err) {
		ctx.Response.Header.Set("Retry-After", strconv.Itoa(int(overload.RetryAfter/time.Second)))
	}
}

// lends reports whether a response is to be sent by lend.
func (x *exchange) lends(response *infer.Response) bool {
	return x.decoder.BinaryExceeds(response, leastLent) && negotiate(x.http.Request.Header.Peek("Accept-Encoding")) == nil
}

// lend answers with no copy of the binary outputs, which x keeps until its release.
func (x *exchange) lend(r *infer.Request, response infer.Response) (err error) {
	x.lent = response
	var binary [][]byte
	if x.reply, binary, err = x.decoder.LendResponse(x.reply, r, &response); err != nil {
		return x.aboutModel(err)
	}
	body, size := &partsBody{append(net.Buffers{x.reply}, binary...)}, 0
	for _, part := range body.parts {
		size += len(part)
	}
	x.hold.Add(size)
	x.http.Response.Header.Set(codec.HeaderLength, strconv.Itoa(len(x.reply)))
	x.http.SetContentType(binaryType)
	x.http.SetBodyStream(body, size)
	return nil
}

// A partsBody implements fasthttp.BodyWriterTo.
type partsBody struct{ parts net.Buffers }

func (b *partsBody) Read(p []byte) (int, error)         { return b.parts.Read(p) }
func (b *partsBody) WriteTo(w io.Writer) (int64, error) { return b.parts.WriteTo(w) }
func (b *partsBody) SupportsBodyWriteTo() bool          { return true }
