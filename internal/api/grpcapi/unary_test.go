package grpcapi

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/stats"
	"google.golang.org/grpc/status"

	"neso/internal/infer"
	"neso/internal/pb"
)

func echoBytes(data []byte) *pb.ModelInferRequest {
	return &pb.ModelInferRequest{
		ModelName:        "echo",
		Inputs:           []*pb.ModelInferRequest_InferInputTensor{{Name: "x", Datatype: "UINT8", Shape: []int64{int64(len(data))}}},
		RawInputContents: [][]byte{data},
	}
}

// callHeld starts a call to the held model, and returns its request and outcome.
func callHeld(ctx context.Context, t *testing.T, r *rig, engine *fakeEngine) (*infer.Request, <-chan error) {
	t.Helper()
	done := make(chan error, 1)
	go func() { done <- errorOf(r.ModelInfer(ctx, &pb.ModelInferRequest{ModelName: "held"})) }()
	return receive(t, engine.held), done
}

func TestInfer(t *testing.T) {
	const parameters = `
		parameters {key: "b" value {bool_param: true}}
		parameters {key: "i" value {int64_param: -1}}
		parameters {key: "u" value {uint64_param: 18446744073709551615}}
		parameters {key: "d" value {double_param: 0.25}}
		parameters {key: "s" value {string_param: "é"}}`
	r := start(t, newFakeEngine(), Options{})
	got, err := r.ModelInfer(r.ctx, request(t, `model_name: "echo" id: "r1"
		inputs {name: "x" datatype: "INT16" shape: [1, 2] contents {int_contents: [1, -1]}}
		inputs {name: "none" datatype: "BF16" shape: 0}`+parameters))
	check(t, err)
	wantMessage(t, got, `model_name: "echo" model_version: "3" id: "r1"
		outputs {name: "x" datatype: "INT16" shape: [1, 2]}
		outputs {name: "none" datatype: "BF16" shape: 0}
		raw_output_contents: ["\x01\x00\xff\xff", ""]`+parameters)
}

func TestModelErrors(t *testing.T) {
	engine := newFakeEngine()
	r := start(t, engine, Options{})
	for _, c := range []struct {
		err  error
		code codes.Code
		text string
	}{
		{errors.New("plain"), codes.Internal, "plain"},
		{infer.Invalidf("a"), codes.InvalidArgument, "a"},
		{infer.Errorf(infer.NotFound, "b"), codes.NotFound, "b"},
		{infer.Errorf(infer.Unavailable, "c"), codes.Unavailable, "c"},
		{infer.Errorf(infer.Unsupported, "d"), codes.Unimplemented, "d"},
		{infer.Errorf(infer.AlreadyExists, "e"), codes.AlreadyExists, "e"},
		{infer.Errorf(infer.Unknown, "f"), codes.Unknown, "f"},
		{context.Canceled, codes.Canceled, "canceled"},
		{context.DeadlineExceeded, codes.DeadlineExceeded, "deadline"},
		{errors.New("bad \xff\r\nbyte"), codes.Internal, "bad \uFFFD\r\nbyte"},
		{errors.New(strings.Repeat("界", 1<<16)), codes.Internal, "界界..."},
	} {
		held, done := callHeld(r.ctx, t, r, engine)
		held.Fail(c.err)
		wantStatus(t, receive(t, done), c.code, c.text)
	}
}

func TestResponseParameterOfNoKnownType(t *testing.T) {
	engine := newFakeEngine()
	r := start(t, engine, Options{})
	held, done := callHeld(r.ctx, t, r, engine)
	response := engine.text("released all the same", true)
	response.Parameters = infer.Parameters{{Key: "list", Value: []int{1}}}
	held.Sink.Send(response)
	wantStatus(t, receive(t, done), codes.Internal, "response parameter 'list'")
}

func TestMessagesMayPassGRPCsDefaultLimit(t *testing.T) {
	r := start(t, newFakeEngine(), Options{})
	data := bytes.Repeat([]byte("large"), 1<<20)
	got, err := r.ModelInfer(r.ctx, echoBytes(data), grpc.MaxCallRecvMsgSize(2*len(data)))
	check(t, err)
	if !bytes.Equal(got.RawOutputContents[0], data) {
		t.Error("the output differs from the input")
	}
}

// replyEncoding learns how a client's last reply was compressed.
type replyEncoding struct{ last chan string }

func (replyEncoding) TagRPC(ctx context.Context, _ *stats.RPCTagInfo) context.Context { return ctx }

func (replyEncoding) TagConn(ctx context.Context, _ *stats.ConnTagInfo) context.Context { return ctx }

func (replyEncoding) HandleConn(context.Context, stats.ConnStats) {}

func (e replyEncoding) HandleRPC(_ context.Context, event stats.RPCStats) {
	if header, ok := event.(*stats.InHeader); ok {
		e.last <- header.Compression
	}
}

func TestCompression(t *testing.T) {
	const limit = 64 << 10
	for _, name := range []string{"identity", "gzip", "deflate"} {
		t.Run(name, func(t *testing.T) {
			encoding := replyEncoding{make(chan string, 2)}
			r := start(t, newFakeEngine(), Options{MaxMessageSize: limit}, grpc.WithStatsHandler(encoding))
			data := bytes.Repeat([]byte{7}, limit/2)
			got, err := r.ModelInfer(r.ctx, echoBytes(data), grpc.UseCompressor(name))
			check(t, err)
			if !bytes.Equal(got.RawOutputContents[0], data) {
				t.Error("the output differs from the input")
			}
			if got := receive(t, encoding.last); got != "" && got != "identity" {
				t.Errorf("the reply is compressed with %s", got)
			}
			_, err = r.ModelInfer(r.ctx, echoBytes(make([]byte, limit)), grpc.UseCompressor(name))
			wantStatus(t, err, codes.ResourceExhausted, "larger than max")
		})
	}
}

func TestCancellationReachesTheModel(t *testing.T) {
	engine := newFakeEngine()
	r := start(t, engine, Options{})
	ctx, cancel := context.WithCancel(r.ctx)
	held, done := callHeld(ctx, t, r, engine)
	cancel()
	wantStatus(t, receive(t, done), codes.Canceled, "")
	receive(t, held.Context.Done())
	held.Sink.Send(engine.text("too late, but released", true))
}

func TestShortDeadlines(t *testing.T) {
	engine := newFakeEngine()
	r := start(t, engine, Options{})
	var model, callers sync.WaitGroup
	finished := make(chan struct{})
	model.Go(func() {
		for {
			select {
			case held := <-engine.held:
				time.AfterFunc(2*time.Millisecond, func() { held.Sink.Send(engine.text("racing the deadline", true)) })
			case <-finished:
				return
			}
		}
	})
	for range 16 {
		callers.Go(func() {
			for i := range 40 {
				ctx, cancel := context.WithTimeout(r.ctx, time.Duration(1+i%4)*time.Millisecond)
				_, err := r.ModelInfer(ctx, &pb.ModelInferRequest{ModelName: "held"})
				cancel()
				// The server's timer may fire first, and it then resets the stream.
				if code := status.Code(err); code != codes.OK && code != codes.DeadlineExceeded && code != codes.Canceled {
					t.Error(err)
				}
			}
		})
	}
	callers.Wait()
	if _, err := r.ModelInfer(r.ctx, echoBytes([]byte{1})); err != nil {
		t.Errorf("the next call: %v", err)
	}
	check(t, r.server.Shutdown(r.ctx))
	close(finished)
	model.Wait()
}
