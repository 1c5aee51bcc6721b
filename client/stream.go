package client

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"sync"

	"google.golang.org/grpc"
)

// A Stream carries many requests, to any models, over one gRPC call. The server takes them in the
// order sent, so the steps of a sequence need not wait for each other's responses.
//
// Send and CloseSend are safe for concurrent use. Call Recv from one goroutine, and while sending:
// a server stops reading from a client that does not read.
type Stream struct {
	transport *grpcTransport
	ctx       context.Context
	cancel    context.CancelFunc
	rpc       grpc.ClientStream

	sending    sync.Mutex
	sendClosed bool
	ended      error // Recv's own
}

// StreamOptions hold for all requests on a stream.
type StreamOptions struct {
	// Header is to a stream what Request.Header is to a call.
	Header http.Header
}

// OpenStream opens a stream, which lasts until ctx ends or it is closed. It needs gRPC.
// The options may be nil.
func (c *Client) OpenStream(ctx context.Context, options *StreamOptions) (*Stream, error) {
	t, ok := c.transport.(*grpcTransport)
	if !ok {
		return nil, failure(ErrUnsupported, "HTTP has no stream for many requests; use a grpc:// address")
	}
	header := cmp.Or(options, &StreamOptions{}).Header
	if err := checkHeader(header); err != nil {
		return nil, err
	}
	return t.openStream(ctx, header)
}

func (t *grpcTransport) openStream(ctx context.Context, header http.Header) (*Stream, error) {
	ctx, cancel := context.WithCancel(ctx)
	rpc, err := t.conn.NewStream(t.outgoing(ctx, header), &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, service+"ModelStreamInfer")
	if err != nil {
		defer cancel()
		return nil, t.explain(ctx, err, nil)
	}
	return &Stream{transport: t, ctx: ctx, cancel: cancel, rpc: rpc}, nil
}

// Send sends a request without waiting for its responses, which carry its ID. It returns [io.EOF]
// if the stream has ended, and Recv then says why.
func (s *Stream) Send(r *Request) error {
	if len(r.Header) > 0 {
		return about(r.Model, failure(ErrUnsupported, "a request on a stream has no headers of its own; use StreamOptions.Header"))
	}
	parameters, err := r.prepare()
	if err == nil {
		err = s.send(r, parameters)
	}
	return about(r.Model, err)
}

func (s *Stream) send(r *Request, parameters []parameter) error {
	s.sending.Lock()
	defer s.sending.Unlock()
	if s.sendClosed {
		return failure(ErrInvalid, "the stream was closed for sending")
	}
	// Without this, nothing marks the end of a decoupled model's responses.
	err := s.rpc.SendMsg(&inferCall{r, append(parameters, parameter{"triton_enable_empty_final_response", true})})
	if err != nil && !errors.Is(err, io.EOF) {
		return s.transport.explain(s.ctx, err, nil)
	}
	return err
}

// CloseSend says that there are no more requests. The stream ends once those sent are answered.
func (s *Stream) CloseSend() {
	s.sending.Lock()
	defer s.sending.Unlock()
	s.sendClosed = true
	_ = s.rpc.CloseSend() // any failure is Recv's to report
}

// Recv waits for the next response. A decoupled model's final one may have no outputs.
//
// If a request failed, it returns both a response with that request's ID and the error, and the
// stream goes on. The protocol gives such errors no code, so their kind is [ErrFailed].
// If the response is nil, the stream is over: the error is [io.EOF] if all went well.
func (s *Stream) Recv() (*Response, error) {
	if s.ended != nil {
		return nil, s.ended
	}
	reply := inferReply{streamed: true}
	switch err := s.rpc.RecvMsg(&reply); {
	case errors.Is(err, io.EOF):
		s.ended = io.EOF
	case err != nil:
		s.ended = s.transport.explain(s.ctx, err, s.rpc.Trailer())
	case reply.broken != nil:
		s.ended = malformed(reply.broken)
	case reply.failure != "":
		// A request that was refused before it was queued has no flag, and no more responses.
		reply.Final = reply.Final || !reply.flagged
		return &reply.Response, &Error{Kind: ErrFailed, Model: reply.Model, Message: reply.failure}
	default:
		return &reply.Response, nil
	}
	s.cancel()
	return nil, s.ended
}

// Close cancels any requests that are open, and frees the stream.
func (s *Stream) Close() error {
	s.cancel()
	return nil
}

func (t *grpcTransport) inferStream(ctx context.Context, r *Request, yield func(*Response) bool) error {
	parameters, err := r.prepare()
	if err != nil {
		return err
	}
	// The metadata triton_grpc_error would give errors a code, but Triton then drops earlier responses.
	s, err := t.openStream(ctx, r.Header)
	if err != nil {
		return err
	}
	defer s.Close()
	if err := s.send(r, parameters); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	s.CloseSend()
	// Reading on to the end spares the server a cancellation.
	for answered := false; ; {
		response, err := s.Recv()
		switch {
		case err != nil && answered:
			return nil
		case errors.Is(err, io.EOF):
			return failure(ErrFailed, "the stream ended before the final response")
		case err != nil:
			return err
		}
		answered, response.Final = response.Final, false
		if !response.empty() && !yield(response) {
			return nil
		}
	}
}
