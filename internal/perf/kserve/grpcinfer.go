package kserve

import (
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"

	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/perf"
	"neso/internal/tensor"
)

const (
	inferMethod  = pb.GRPCInferenceService_ModelInfer_FullMethodName
	streamMethod = pb.GRPCInferenceService_ModelStreamInfer_FullMethodName
)

var (
	errStreamEnded = errors.New("the server ended the stream before the final response")
	errNoFinalFlag = errors.New("the server does not mark a decoupled model's final response with " + finalKey + ", so a request's end cannot be told")
)

func (t *grpcTransport) prepare(_ context.Context, request Request, _ bool) (*message, error) {
	wire, err := encodeRequest(request)
	return &message{buffers: mem.BufferSlice{mem.SliceBuffer(wire)}}, err
}

func (t *grpcTransport) infer(ctx context.Context, request Request) ([]tensor.Tensor, error) {
	m, err := t.prepare(ctx, request, false)
	if err != nil {
		return nil, err
	}
	reply := new(pb.ModelInferResponse)
	err = t.call(ctx, t.options.Timeout, func(ctx context.Context) error { return t.conn.Invoke(ctx, inferMethod, &m.buffers, reply) })
	if err != nil {
		return nil, err
	}
	return decodeOutputs(reply)
}

func openStream(ctx context.Context, conn *grpc.ClientConn) (grpc.ClientStream, error) {
	return conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true, ClientStreams: true}, streamMethod)
}

// sendOn leaves a stream's end for the next receive to report, with its status.
func sendOn(stream grpc.ClientStream, request *mem.BufferSlice) error {
	if err := stream.SendMsg(request); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

// withEmptyFinal asks a decoupled model for its final flag even when no outputs come with it.
func withEmptyFinal(parameters infer.Parameters) infer.Parameters {
	return append(slices.Clip(parameters), infer.Parameter{Key: emptyFinalKey, Value: true})
}

func (t *grpcTransport) stream(ctx context.Context, request Request, each func([]tensor.Tensor) error) error {
	request.Parameters = withEmptyFinal(request.Parameters)
	m, err := t.prepare(ctx, request, false)
	if err != nil {
		return err
	}
	return t.call(ctx, t.options.Timeout, func(ctx context.Context) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		stream, err := openStream(ctx, t.conn)
		if err != nil {
			return err
		}
		if err := sendOn(stream, &m.buffers); err != nil {
			return err
		}
		_ = stream.CloseSend() // never fails
		return receiveAll(stream, each)
	})
}

func receiveAll(stream grpc.ClientStream, each func([]tensor.Tensor) error) error {
	for {
		reply := new(pb.ModelStreamInferResponse)
		if err := stream.RecvMsg(reply); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if reply.GetErrorMessage() != "" {
			return &ServerError{Message: printable(reply.GetErrorMessage())}
		}
		outputs, err := decodeOutputs(reply.GetInferResponse())
		if err == nil {
			err = makeUsable(outputs)
		}
		if err == nil && len(outputs) > 0 {
			err = each(outputs)
		}
		if err != nil || reply.GetInferResponse().GetParameters()[finalKey].GetBoolParam() {
			return err
		}
	}
}

// A grpcLine makes unary calls, or keeps a stream with one request on it at a time.
type grpcLine struct {
	transport *grpcTransport
	channel   *channel
	mode      callMode

	stream    grpc.ClientStream // nil between a failure and the next call
	streamCtx context.Context   // the caller's, under which stream was opened
	endStream context.CancelFunc
	timeout   *time.Timer // calls endStream
	reply     glance
}

func (t *grpcTransport) newLine(mode callMode) (line, error) {
	c, err := t.join()
	if err != nil {
		return nil, err
	}
	return &grpcLine{transport: t, channel: c, mode: mode}, nil
}

func (l *grpcLine) send(ctx context.Context, m *message, step infer.Parameters) perf.Outcome {
	request := &m.buffers
	if len(step) > 0 {
		// gRPC may hold these bytes after a cancelled call returns, so they are not reused.
		more, err := encodeRequest(Request{Parameters: step})
		if err != nil {
			return perf.Outcome{Err: err}
		}
		request = &mem.BufferSlice{m.buffers[0], mem.SliceBuffer(more)}
	}
	if l.mode != unary {
		return l.sendStreamed(ctx, request)
	}
	return perf.Outcome{Err: l.transport.call(ctx, l.transport.options.Timeout, func(ctx context.Context) error {
		return l.channel.conn.Invoke(ctx, inferMethod, request, nil)
	})}
}

func (l *grpcLine) sendStreamed(ctx context.Context, request *mem.BufferSlice) (outcome perf.Outcome) {
	if l.streamCtx != ctx {
		l.dropStream()
	}
	err := l.begin(ctx)
	if err == nil {
		err = sendOn(l.stream, request)
	}
	if err == nil {
		err = l.receive(&outcome)
	}
	late := l.timeout != nil && !l.timeout.Stop()
	if err != nil || late {
		l.dropStream()
	}
	switch {
	case err == nil:
	case expired(ctx):
		<-ctx.Done()
		outcome.Err = ctx.Err()
	case late:
		outcome.Err = l.transport.options.timedOut(l.transport.options.Timeout)
	case outcome.Err != nil: // the server's own words say more
	case errors.Is(err, io.EOF):
		outcome.Err = errStreamEnded
	default:
		outcome.Err = l.transport.explain(err)
	}
	return outcome
}

// begin starts a call's clock, and opens a stream if there is none.
func (l *grpcLine) begin(ctx context.Context) (err error) {
	timeout := l.transport.options.Timeout
	if l.stream != nil {
		if timeout > 0 {
			l.timeout.Reset(timeout)
		}
		return nil
	}
	l.streamCtx = ctx
	ctx, l.endStream = context.WithCancel(l.transport.withHeaders(ctx))
	if timeout > 0 {
		l.timeout = time.AfterFunc(timeout, l.endStream)
	}
	l.stream, err = openStream(ctx, l.channel.conn)
	return err
}

// receive reads one request's responses into outcome. Its error ends the stream.
func (l *grpcLine) receive(outcome *perf.Outcome) error {
	for reply := &l.reply; ; {
		if err := l.stream.RecvMsg(reply); err != nil {
			return err
		}
		if reply.failure != "" && outcome.Err == nil {
			outcome.Err = &ServerError{Message: printable(reply.failure)}
		}
		if l.mode == decoupled && reply.hasOutputs {
			if outcome.Responses++; outcome.Responses == 1 {
				outcome.FirstResponse = time.Now()
			}
		}
		switch {
		case reply.flagged && !reply.final:
		case reply.final || l.mode != decoupled:
			return nil
		case reply.failure != "":
			// Triton refuses a request without the flag. Should more follow, it must not count for the next.
			return outcome.Err
		default:
			return errNoFinalFlag
		}
	}
}

func (l *grpcLine) dropStream() {
	if l.endStream != nil {
		l.endStream()
	}
	l.stream, l.endStream = nil, nil
}

func (l *grpcLine) close() {
	l.dropStream()
	l.transport.leave(l.channel)
}
