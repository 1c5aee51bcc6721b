package grpcapi

import (
	"bytes"
	"context"
	"log/slog"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/testing/protocmp"

	"neso/internal/api"
	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/tensor"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// patience is how long a test waits for what must happen before it fails.
const patience = 30 * time.Second

// fakeEngine has version 3 of these models:
//
//	echo       answers with its inputs and parameters
//	held       hands its requests to the test, which answers them
//	decoupled  does the same, and may be answered many times
//	panics     panics
type fakeEngine struct {
	api.Server // a call that no test expects panics
	ready      atomic.Bool
	held       chan *infer.Request
	unreleased atomic.Int64 // outputs
}

func newFakeEngine() *fakeEngine {
	return &fakeEngine{held: make(chan *infer.Request, 2*maxOpenCalls)}
}

func (f *fakeEngine) Ready() bool { return f.ready.Load() }

func (f *fakeEngine) ModelConfig(model string, _ int64) (*pb.ModelConfig, error) {
	switch model {
	case "echo", "held", "decoupled", "panics":
		return &pb.ModelConfig{Name: model, ModelTransactionPolicy: &pb.ModelTransactionPolicy{Decoupled: model == "decoupled"}}, nil
	default:
		return nil, infer.Errorf(infer.NotFound, "unknown model %s", infer.Quote(model))
	}
}

func (f *fakeEngine) Submit(r *infer.Request) error {
	if _, err := f.ModelConfig(r.Model, r.Version); err != nil {
		return err
	}
	r.Version = 3
	switch r.Model {
	case "echo":
		outputs := make([]tensor.Tensor, len(r.Inputs))
		for i, input := range r.Inputs {
			outputs[i] = f.own(input)
		}
		r.Sink.Send(infer.Response{Outputs: outputs, Parameters: r.Parameters, Final: true})
	case "panics":
		panic("scripted")
	default:
		f.held <- r
	}
	return nil
}

func (f *fakeEngine) Infer(r *infer.Request) (infer.Response, error) {
	answer := make(chan infer.Response, 1)
	r.Sink = infer.SinkFunc(func(response infer.Response) { answer <- response })
	if err := f.Submit(r); err != nil {
		return infer.Response{}, err
	}
	response := <-answer
	return response, response.Err
}

// own copies t to a block that is wiped when it is freed, so that a reply made
// after its release has the wrong bytes.
func (f *fakeEngine) own(t tensor.Tensor) tensor.Tensor {
	data := bytes.Clone(t.Data)
	f.unreleased.Add(1)
	t.Data, t.Block = data, tensor.NewBlock(tensor.Place{}, func() {
		clear(data)
		f.unreleased.Add(-1)
	})
	return t
}

// text is a response with one output.
func (f *fakeEngine) text(text string, final bool) infer.Response {
	output := tensor.Tensor{Name: "text", Type: tensor.Uint8, Shape: tensor.Shape{int64(len(text))}, Data: []byte(text)}
	return infer.Response{Outputs: []tensor.Tensor{f.own(output)}, Final: final}
}

// A rig is a server on loopback with a client.
type rig struct {
	pb.GRPCInferenceServiceClient
	ctx    context.Context
	server *Server
	conn   *grpc.ClientConn
	log    lockedBuffer
}

func start(tb testing.TB, engine api.Server, opts Options, dial ...grpc.DialOption) *rig {
	tb.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(tb, err)
	r := new(rig)
	opts.Log = slog.New(slog.NewTextHandler(&r.log, nil))
	r.server = New(engine, opts)
	served := make(chan error, 1)
	go func() { served <- r.server.Serve(r.server.limits.Listen(listener)) }()

	r.conn, err = grpc.NewClient(listener.Addr().String(), append(dial, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())...)
	check(tb, err)
	r.GRPCInferenceServiceClient = pb.NewGRPCInferenceServiceClient(r.conn)
	var cancel context.CancelFunc
	r.ctx, cancel = context.WithTimeout(context.WithoutCancel(tb.Context()), patience)

	tb.Cleanup(func() {
		defer cancel()
		check(tb, r.conn.Close())
		check(tb, r.server.Shutdown(r.ctx))
		check(tb, receive(tb, served))
		if fake, ok := engine.(*fakeEngine); ok {
			eventually(tb, "every output is released", func() bool { return fake.unreleased.Load() == 0 })
		}
	})
	return r
}

type lockedBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func receive[T any](tb testing.TB, from <-chan T) (value T) {
	tb.Helper()
	select {
	case value = <-from:
	case <-time.After(patience):
		tb.Fatalf("no %T arrived", value)
	}
	return value
}

func eventually(tb testing.TB, what string, holds func() bool) {
	tb.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			tb.Fatalf("gave up waiting until %s", what)
		}
	}
}

// request reads a request in protobuf's text format.
func request(tb testing.TB, text string) *pb.ModelInferRequest {
	tb.Helper()
	in := new(pb.ModelInferRequest)
	check(tb, prototext.Unmarshal([]byte(text), in))
	return in
}

// wantMessage compares a message with one in protobuf's text format.
func wantMessage(tb testing.TB, got proto.Message, text string) {
	tb.Helper()
	want := got.ProtoReflect().New().Interface()
	check(tb, prototext.Unmarshal([]byte(text), want))
	if diff := cmp.Diff(want, got, protocmp.Transform()); diff != "" {
		tb.Errorf("(-want +got):\n%s", diff)
	}
}

func wantStatus(tb testing.TB, err error, code codes.Code, text string) {
	tb.Helper()
	if got := status.Convert(err); got.Code() != code || !strings.Contains(got.Message(), text) {
		tb.Errorf("got %v, want %v with %q", err, code, text)
	}
}

func errorOf[T any](_ T, err error) error { return err }
