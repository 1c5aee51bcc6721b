package httpapi

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"strconv"

	"neso/internal/api/httpapi/codec"
	"neso/internal/infer"
	"neso/internal/overload"
)

const (
	// leastStreamed is the size from which a body of JSON is decoded as it arrives.
	leastStreamed = 4 << 20
	// largestRead keeps such a body's text in the processor's cache.
	largestRead = 128 << 10
)

// streams reports whether a body that is all JSON is for decodeStream.
func (x *exchange) streams() bool {
	header := &x.http.Request.Header
	size := header.ContentLength()
	return size >= leastStreamed && int64(size) <= x.server.options.MaxInputSize && len(header.ContentEncoding()) == 0
}

func (x *exchange) decodeStream(r *infer.Request) (err error) {
	body := &arrivingBody{x: x, size: x.http.Request.Header.ContentLength()}
	// The decoder believes the claimed size, when it makes room for a tensor.
	var head []byte
	for len(head) < overload.Earnest {
		if head, err = body.Append(head); err != nil {
			return err
		}
	}
	return x.decoder.DecodeStream(r, head, body, body.size, x.server.options.MaxInputSize)
}

// An arrivingBody implements codec.Source.
type arrivingBody struct {
	x                    *exchange
	size, received, seen int
}

func (b *arrivingBody) Borrow(size int) ([]byte, error) { return b.x.hold.Borrow(size) }

func (b *arrivingBody) Append(buffer []byte) (_ []byte, err error) {
	if b.received == b.size {
		return buffer, io.EOF
	}
	if len(buffer) == cap(buffer) {
		if buffer, err = b.x.hold.Extend(buffer, len(buffer)+b.size-b.received, true); err != nil {
			return buffer, err
		}
	}
	n, err := b.x.http.RequestBodyStream().Read(buffer[len(buffer):min(cap(buffer), len(buffer)+largestRead)])
	buffer, b.received = buffer[:len(buffer)+n], b.received+n
	switch {
	case errors.Is(err, io.EOF) && b.received < b.size:
		return buffer, errShortBody(b.size, b.received)
	case err != nil && !errors.Is(err, io.EOF):
		return buffer, b.x.unreadable(err)
	}
	b.seen = b.x.progress(b.seen, b.received, b.size)
	return buffer, nil
}

// sendOutline answers with no copy of the large outputs, which x keeps until its release.
func (x *exchange) sendOutline(r *infer.Request, response infer.Response) error {
	x.lent = response
	outline, err := x.decoder.Outline(x.reply, r, &response)
	if x.reply = outline.JSON; err != nil {
		return x.aboutModel(err)
	}
	x.hold.Add(len(x.reply))
	for i := range response.Outputs {
		x.hold.Add(len(response.Outputs[i].Data))
	}

	header, size := &x.http.Response.Header, outline.Size()
	if header.SetContentType(jsonType); size > len(x.reply) {
		header.SetContentType(binaryType)
		header.Set(codec.HeaderLength, strconv.Itoa(len(x.reply)))
	}
	coding := negotiate(x.http.Request.Header.Peek("Accept-Encoding"))
	if coding != nil {
		header.SetContentEncoding(coding.name)
		size = -1
	}
	x.http.SetBodyStream(&outlineBody{outline: outline, coding: coding, conn: x.conn}, size)
	return nil
}

// An outlineBody implements fasthttp.BodyWriterTo.
type outlineBody struct {
	outline codec.Outline
	coding  *coding
	conn    *conn
	whole   *bytes.Buffer // only for Read
}

func (b *outlineBody) SupportsBodyWriteTo() bool { return true }

func (b *outlineBody) WriteTo(w io.Writer) (int64, error) {
	out := &progressWriter{w: w, conn: b.conn}
	if b.coding == nil {
		err := b.outline.Write(out)
		return out.written, err
	}
	// A compressor's writes are small, and each would be a chunk and a system call.
	chunks := bufio.NewWriterSize(out, overload.Small)
	defer chunks.Reset(nil) // the pooled compressor keeps it
	err := b.coding.compressTo(chunks, b.outline.Write)
	err = errors.Join(err, chunks.Flush())
	return out.written, err
}

// Read is for when fasthttp does not use WriteTo.
func (b *outlineBody) Read(p []byte) (int, error) {
	if b.whole == nil {
		b.whole = new(bytes.Buffer)
		_, _ = b.WriteTo(b.whole) // writing to memory cannot fail
	}
	return b.whole.Read(p)
}

// A progressWriter shows the watcher that the client is reading.
type progressWriter struct {
	w       io.Writer
	conn    *conn
	written int64
}

func (w *progressWriter) Write(p []byte) (int, error) {
	n, err := w.w.Write(p)
	w.written += int64(n)
	w.conn.enter(sending)
	return n, err
}
