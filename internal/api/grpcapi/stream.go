package grpcapi

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"neso/internal/infer"
	"neso/internal/overload"
	"neso/internal/pb"
	"neso/internal/shm"
)

// closeOnErrorKey is the metadata by which a client asks that a model's error
// close the stream with a status.
const closeOnErrorKey = "triton_grpc_error"

// A stream is one ModelStreamInfer call. One goroutine reads and submits its
// requests, models put their responses in its outbox, and the handler's own
// goroutine writes them, so that no model waits on the network.
type stream struct {
	server       *Server
	rpc          grpc.ServerStream
	ctx          context.Context
	outbox       *outbox
	closeOnError bool
	headers      infer.Parameters // forwarded with each request
	// stateful is set once the stream has carried a sequence, whose rest may still come in a drain.
	stateful atomic.Bool
	sending  atomic.Bool
}

func (s *Server) modelStreamInfer(_ any, rpc grpc.ServerStream) error {
	ctx, cancel := context.WithCancel(rpc.Context())
	defer cancel() // and with it the open requests
	if err := s.chooseCompressor(ctx); err != nil {
		return err
	}
	st := &stream{server: s, rpc: rpc, ctx: ctx, outbox: newOutbox(s.limits, s.streamBuffer)}
	st.outbox.stalled, st.headers = cancel, s.forwarded(ctx)
	st.closeOnError = slices.ContainsFunc(metadata.ValueFromIncomingContext(ctx, closeOnErrorKey), func(value string) bool {
		return strings.EqualFold(value, "true")
	})
	context.AfterFunc(ctx, func() { st.outbox.abandon(status.FromContextError(ctx.Err()).Err()) })
	defer context.AfterFunc(s.draining, func() {
		if !st.stateful.Load() {
			st.outbox.drain(errShuttingDown)
		}
	})()
	defer context.AfterFunc(s.stopping, func() { st.outbox.drain(errShuttingDown) })()
	s.open.Add(1)
	defer s.open.Add(-1)

	go func() {
		if err := st.read(); err != nil {
			st.outbox.abandon(err)
		}
	}()
	go s.watchReader(ctx, &st.outbox.written, st.sending.Load)
	return st.write()
}

// read submits requests until the client has no more or the outbox takes no more.
func (st *stream) read() (err error) {
	defer st.server.survive(pb.GRPCInferenceService_ModelStreamInfer_FullMethodName, &err)
	for st.outbox.awaitRoom() {
		c := &streamCall{outbox: st.outbox}
		switch err := st.rpc.RecvMsg(&c.in); {
		case errors.Is(err, io.EOF):
			st.outbox.drain(nil)
		case err != nil:
			c.in.hold.Release()
			return err
		default:
			st.submit(c)
		}
	}
	return nil
}

func (st *stream) submit(c *streamCall) {
	c.request = infer.Request{Context: st.ctx, Sink: c, Headers: st.headers}
	st.beginTrace(c)
	c.size = proto.Size(&c.in.ModelInferRequest)
	err := c.in.decode(&c.request)
	if err == nil {
		c.transfer, err = st.server.beginTransfer(&c.request, &c.in)
		c.size += c.transfer.InputBytes()
	}
	if err == nil {
		// If there is no such model, Submit says so.
		config, _ := st.server.engine.ModelConfig(c.request.Model, c.request.Version)
		c.decoupled = config.GetModelTransactionPolicy().GetDecoupled()
	}
	if c.request.Sequence.ID != nil {
		st.stateful.Store(true)
	}
	if !st.outbox.admit(c) {
		c.transfer.Close()
		c.in.hold.Release()
		return
	}
	if err == nil {
		err = st.server.engine.Submit(&c.request)
	}
	if err != nil {
		st.outbox.put(reply{call: c, refused: true, Response: infer.Response{Err: err, Final: true}})
	}
}

// write sends replies until the stream is over, and returns its status.
func (st *stream) write() error {
	var replies []reply
	defer func() { releaseAll(replies) }()
	for {
		var end error
		st.sending.Store(false)
		if replies, end = st.outbox.take(replies); len(replies) == 0 {
			return end
		}
		st.sending.Store(true)
		for i := range replies {
			if err := st.send(&replies[i]); err != nil {
				return err
			}
			replies[i].call.trace.sent(&replies[i])
			replies[i].Release()
			st.outbox.written.Add(1)
		}
	}
}

func (st *stream) send(r *reply) error {
	c := r.call
	if r.refused {
		// As in Triton, a request that was never queued gets no final flag.
		return st.rpc.SendMsg(&pb.ModelStreamInferResponse{ErrorMessage: errorText(r.Err), InferResponse: &pb.ModelInferResponse{Id: c.in.Id}})
	}
	if r.onlyFinal() && (c.decoupled || c.answered) && !c.in.Parameters[emptyFinalKey].GetBoolParam() {
		return nil
	}
	c.answered = true
	if err := c.transfer.Write(&r.Response); err != nil {
		r.Err = err
	}

	out := &pb.ModelStreamInferResponse{InferResponse: new(pb.ModelInferResponse)}
	err := encodeResponse(out.InferResponse, &c.in.ModelInferRequest, r.version, &r.Response)
	if r.Err != nil {
		err = r.Err
	}
	if err != nil {
		if st.closeOnError {
			return statusOf(err)
		}
		out.ErrorMessage = errorText(err)
	}
	setParameter(out.InferResponse, finalResponseKey, EncodeParameter(r.Final))
	if out.ErrorMessage != "" || outputSize(&r.Response) < loanPiece {
		return st.rpc.SendMsg(out)
	}
	var inputs *overload.Hold
	if r.Final {
		inputs = &c.in.hold
	}
	lent, err := st.server.lend(out.InferResponse, &r.Response, inputs, true, &st.outbox.written)
	if err != nil {
		return err
	}
	r.Release() // or the outputs would count twice
	return lent.send(st.rpc)
}

// A streamCall is one request on a stream, and the sink for its responses.
type streamCall struct {
	outbox    *outbox
	in        inferMessage
	request   infer.Request
	transfer  *shm.Transfer
	size      int // of in, as it was sent, and of the inputs in shared memory
	trace     *streamTrace
	decoupled bool
	answered  bool // the writer's own: it has sent a reply

	// Guarded by the outbox's mutex.
	unsent int     // replies put and not yet written
	held   []reply // replies that wait for earlier calls
}

// Send implements infer.Sink.
func (c *streamCall) Send(response infer.Response) {
	c.outbox.put(reply{call: c, version: c.request.Version, Response: response})
}

// A reply is a response on its way to the client.
type reply struct {
	infer.Response
	call    *streamCall
	version int64
	refused bool             // the request never reached the model
	size    int              // of the outputs, which are gone once written
	charged *overload.Limits // with size, until the release
}

// Release gives up the outputs, and with the final reply the call's memory.
func (r *reply) Release() {
	r.Response.Release()
	if r.charged != nil {
		r.charged.Charge(-r.size)
		r.charged = nil
	}
	if r.Final {
		r.call.transfer.Close()
		r.call.in.hold.Release()
	}
}

func (r *reply) onlyFinal() bool {
	return r.Final && r.Err == nil && len(r.Outputs) == 0 && len(r.Parameters) == 0
}

func releaseAll(replies []reply) {
	for i := range replies {
		replies[i].Release()
	}
}
