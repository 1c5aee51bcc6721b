package kserve

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/valyala/fasthttp"

	"neso/internal/api/httpapi/codec"
	"neso/internal/infer"
	"neso/internal/perf"
	"neso/internal/tensor"
)

// hasBinary reports whether the server takes binary tensors. It asks once.
func (t *httpTransport) hasBinary(ctx context.Context) (bool, error) {
	t.mu.Lock()
	known := t.binary
	t.mu.Unlock()
	if known != nil {
		return *known, nil
	}
	server, err := t.server(ctx)
	// A passing failure says nothing of the server, and must not settle the format for good.
	if refusal, refused := errors.AsType[*ServerError](err); err != nil && (!refused || refusal.kind == failed) {
		return false, err
	}
	binary := slices.Contains(server.GetExtensions(), "binary_tensor_data")
	t.mu.Lock()
	defer t.mu.Unlock()
	t.binary = &binary
	return binary, nil
}

// An httpBody is a request's parts, ready to be put together.
type httpBody struct {
	path       string
	parameters infer.Parameters
	tail       []byte // the JSON after the parameters, then the binary tensors
	binary     bool
	binarySize int
}

func (t *httpTransport) prepare(ctx context.Context, request Request, stepped bool) (*message, error) {
	binary, err := t.hasBinary(ctx)
	if err != nil {
		return nil, err
	}
	b := &httpBody{
		path:       modelPath(request.Model, request.Version) + "/infer",
		parameters: request.Parameters, binary: binary && !t.options.JSONInputs,
	}
	binaryOutputs := binary && !t.options.JSONOutputs
	if binaryOutputs && len(request.Outputs) == 0 {
		b.parameters = append(slices.Clip(b.parameters), infer.Parameter{Key: "binary_data_output", Value: true})
	}
	if request.ID != "" {
		b.tail = append(codec.AppendString([]byte(`"id":`), request.ID), ',')
	}
	if b.tail, err = codec.AppendRequestTail(b.tail, request.Inputs, b.binary, request.Outputs, binaryOutputs); err != nil {
		return nil, err
	}
	if b.binary {
		for _, input := range request.Inputs {
			b.tail, b.binarySize = append(b.tail, input.Data...), b.binarySize+len(input.Data)
		}
	}
	if stepped {
		return &message{body: b}, nil
	}
	return &message{wire: new(assembler).assemble(t, b, nil)}, nil
}

// An assembler puts requests together in buffers that it reuses.
type assembler struct {
	parameters         infer.Parameters
	body, packed, wire []byte
}

func (a *assembler) assemble(t *httpTransport, b *httpBody, step infer.Parameters) []byte {
	a.parameters = append(append(a.parameters[:0], b.parameters...), step...)
	a.body = append(codec.AppendRequestHead(a.body[:0], a.parameters), b.tail...)

	wire := t.appendStart(a.wire[:0], http.MethodPost, b.path)
	if b.binary {
		wire = appendLength(wire, codec.HeaderLength, len(a.body)-b.binarySize)
	}
	switch {
	case t.typed:
	case b.binary:
		wire = append(wire, "Content-Type: application/octet-stream\r\n"...)
	default:
		wire = append(wire, "Content-Type: application/json\r\n"...)
	}
	body := a.body
	switch t.options.Compression {
	case "gzip":
		wire = append(wire, "Content-Encoding: gzip\r\nAccept-Encoding: gzip\r\n"...)
		a.packed = fasthttp.AppendGzipBytes(a.packed[:0], body)
		body = a.packed
	case "deflate":
		wire = append(wire, "Content-Encoding: deflate\r\nAccept-Encoding: deflate\r\n"...)
		a.packed = fasthttp.AppendDeflateBytes(a.packed[:0], body)
		body = a.packed
	}
	a.wire = append(append(appendLength(wire, "Content-Length", len(body)), "\r\n"...), body...)
	return a.wire
}

func (t *httpTransport) infer(ctx context.Context, request Request) ([]tensor.Tensor, error) {
	m, err := t.prepare(ctx, request, false)
	if err != nil {
		return nil, err
	}
	body, jsonLength, err := t.exchange(ctx, m.wire, t.options.Timeout)
	if err != nil {
		return nil, err
	}
	outputs, err := codec.DecodeOutputs(body[:jsonLength], body[jsonLength:])
	if err != nil {
		return nil, malformed(err)
	}
	return outputs, nil
}

// An httpLine has a connection of its own.
type httpLine struct {
	transport *httpTransport
	conn      httpConn
	assembler assembler
}

func (t *httpTransport) newLine(callMode) (line, error) {
	return &httpLine{transport: t, conn: httpConn{options: t.options}}, nil
}

func (l *httpLine) send(ctx context.Context, m *message, step infer.Parameters) perf.Outcome {
	wire := m.wire
	if m.body != nil {
		wire = l.assembler.assemble(l.transport, m.body, step)
	}
	if err := l.conn.roundTrip(ctx, wire, l.conn.options.Timeout); err != nil {
		return perf.Outcome{Err: err}
	}
	return perf.Outcome{Err: refusalIn(&l.conn.response)}
}

func (l *httpLine) close() { l.conn.close() }
