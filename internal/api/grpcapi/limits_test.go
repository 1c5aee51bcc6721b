package grpcapi

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"
	"unsafe"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"neso/internal/overload"
	"neso/internal/pb"
)

func startLimited(t *testing.T, opts overload.Options, dial ...grpc.DialOption) (*rig, *fakeEngine, *overload.Limits) {
	t.Helper()
	engine, limits := newFakeEngine(), overload.New(opts, slog.New(slog.DiscardHandler))
	t.Cleanup(func() { eventually(t, "nothing is held", func() bool { return limits.Held() == 0 }) })
	dial = append(dial, grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(1<<30)))
	return start(t, engine, Options{Limits: limits}, dial...), engine, limits
}

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

// wantRefused checks that inference is refused for a flag's limit, and that probes are not.
func wantRefused(ctx context.Context, t *testing.T, conn *grpc.ClientConn, flag string) {
	t.Helper()
	client := pb.NewGRPCInferenceServiceClient(conn)
	for _, size := range []int{1, 8 << 20} {
		var trailer metadata.MD
		wantStatus(t, errorOf(client.ModelInfer(ctx, echoBytes(make([]byte, size)), grpc.Trailer(&trailer))), codes.Unavailable, flag)
		if got := trailer.Get("grpc-retry-pushback-ms"); !slices.Equal(got, []string{"1000"}) {
			t.Errorf("the pushback is %q", got)
		}
	}
	check(t, errorOf(client.ServerReady(ctx, &pb.ServerReadyRequest{})))
	check(t, errorOf(healthpb.NewHealthClient(conn).Check(ctx, &healthpb.HealthCheckRequest{})))
}

func TestConnectionLimit(t *testing.T) {
	r, _, _ := startLimited(t, overload.Options{MaxConnections: 1})
	check(t, errorOf(r.ModelInfer(r.ctx, echoBytes(nil))))
	surplus, err := grpc.NewClient(r.conn.Target(), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	check(t, err)
	defer surplus.Close()
	wantRefused(r.ctx, t, surplus, "--max-connections")
	check(t, errorOf(r.ModelInfer(r.ctx, echoBytes(nil))))
}

func TestHealthChecksMustBeSmall(t *testing.T) {
	r, _, _ := startLimited(t, overload.Options{})
	long := strings.Repeat("a", overload.Small)
	for _, compressor := range []grpc.CallOption{grpc.UseCompressor(""), grpc.UseCompressor("gzip")} {
		client := healthpb.NewHealthClient(r.conn)
		check(t, errorOf(client.Check(r.ctx, &healthpb.HealthCheckRequest{Service: "a"}, compressor)))
		wantStatus(t, errorOf(r.ModelReady(r.ctx, &pb.ModelReadyRequest{Name: long}, compressor)), codes.ResourceExhausted, "health check")
		watch, err := client.Watch(r.ctx, &healthpb.HealthCheckRequest{Service: long}, compressor)
		check(t, err)
		wantStatus(t, errorOf(watch.Recv()), codes.ResourceExhausted, "health check")
	}
}

func TestStreamLimit(t *testing.T) {
	r, engine, _ := startLimited(t, overload.Options{MaxStreams: 1})
	s := openStream(r.ctx, t, r, engine)
	s.send("echo", "a", "")
	s.want("a final")
	wantRefused(r.ctx, t, r.conn, "--grpc-max-streams")
	wantStatus(t, errorOf(openStream(r.ctx, t, r, engine).Recv()), codes.Unavailable, "--grpc-max-streams")
	s.wantCleanEnd()
	check(t, errorOf(r.ModelInfer(r.ctx, echoBytes(nil))))
}

func TestMemoryBudget(t *testing.T) {
	const budget = 1 << 20
	r, _, limits := startLimited(t, overload.Options{MemoryBudget: budget})
	for _, compressor := range []string{"", "gzip"} {
		limits.Charge(budget)
		wantRefused(r.ctx, t, r.conn, "--request-memory-budget")
		stream, err := r.ModelStreamInfer(r.ctx, grpc.UseCompressor(compressor))
		check(t, err)
		for _, data := range [][]byte{nil, noise(300 << 10), make([]byte, 300<<10)} {
			in := echoBytes(data)
			in.Id = "a"
			check(t, stream.Send(in))
			out, err := stream.Recv()
			check(t, err)
			if !strings.Contains(out.ErrorMessage, "--request-memory-budget") || out.InferResponse.GetId() != "a" {
				t.Errorf("%d bytes, %q: got %.200v", len(data), compressor, out)
			}
		}
		limits.Charge(-budget)
		s := testStream{stream, t, nil}
		s.send("echo", "b", "")
		s.want("b final")
		s.wantCleanEnd()
	}
}

func TestLargeTensorsComeBackWhole(t *testing.T) {
	r, engine, _ := startLimited(t, overload.Options{})
	in := echoBytes(noise(5*loanPiece + 100))
	for _, data := range [][]byte{{}, []byte("abc"), noise(70_001)} {
		more := echoBytes(data)
		in.Inputs, in.RawInputContents = append(in.Inputs, more.Inputs...), append(in.RawInputContents, data)
	}
	wantEcho := func(out *pb.ModelInferResponse, err error) {
		t.Helper()
		check(t, err)
		if !slices.EqualFunc(out.RawOutputContents, in.RawInputContents, bytes.Equal) || len(out.Outputs) != len(in.Inputs) || out.ModelVersion != "3" {
			t.Errorf("got %.200v", out)
		}
	}
	wantEcho(r.ModelInfer(r.ctx, in))
	wantEcho(r.ModelInfer(r.ctx, in, grpc.UseCompressor("deflate")))
	s := openStream(r.ctx, t, r, engine)
	for range 2 {
		check(t, s.Send(in))
		out, err := s.Recv()
		wantEcho(out.GetInferResponse(), err)
	}

	in.ModelName = "held"
	for _, in.Id = range []string{"a", "ab", "abc"} {
		check(t, s.Send(in))
		held := receive(t, engine.held)
		if address := uintptr(unsafe.Pointer(&held.Inputs[0].Data[0])); address%8 != 0 {
			t.Errorf("the first tensor is at %#x", address)
		}
		held.Answer(nil)
	}
}

func TestSlowSenderIsDropped(t *testing.T) {
	r, _, _ := startLimited(t, overload.Options{ClientTimeout: 20 * time.Millisecond})
	transport := &http.Transport{Protocols: new(http.Protocols)}
	transport.Protocols.SetUnencryptedHTTP2(true)
	defer transport.CloseIdleConnections()
	silence, unblock := io.Pipe()
	defer unblock.Close()
	half := append(binary.BigEndian.AppendUint32([]byte{0}, 4<<20), make([]byte, 2<<20)...)
	go func() { _, _ = unblock.Write(half) }()
	request, err := http.NewRequestWithContext(r.ctx, http.MethodPost, "http://"+r.conn.Target()+pb.GRPCInferenceService_ModelInfer_FullMethodName, silence)
	check(t, err)
	request.Header.Set("Content-Type", "application/grpc")
	response, err := transport.RoundTrip(request)
	check(t, err)
	defer response.Body.Close()
	if got := response.Header.Get("Grpc-Message"); !strings.Contains(got, "--client-timeout") {
		t.Errorf("got %v", response.Header)
	}
}

func TestUnreadReplyIsDroppedWhenMemoryIsShort(t *testing.T) {
	const size = 1 << 20
	r, engine, limits := startLimited(t, overload.Options{MemoryBudget: size, ClientTimeout: 20 * time.Millisecond}, grpc.WithStaticStreamWindowSize(64<<10))
	s := openStream(r.ctx, t, r, engine)
	s.hold("held", "a", "").Sink.Send(engine.text(strings.Repeat("a", size), true))
	eventually(t, "the reply is released", func() bool { return engine.unreleased.Load() == 0 && limits.Held() == 0 })
	if _, err := s.Recv(); err == nil {
		t.Error("the reply came after all")
	}
}

func FuzzUnmarshalSharing(f *testing.F) {
	wire, err := proto.Marshal(echoBytes([]byte("abc")))
	check(f, err)
	f.Add(wire)
	f.Add(slices.Concat(wire, wire, []byte("\x1a\x01a\x38\x01")))
	f.Add(wire[:len(wire)-1])
	f.Fuzz(func(t *testing.T, wire []byte) {
		var got, want pb.ModelInferRequest
		err, wantErr := unmarshalSharing(wire, &got), proto.Unmarshal(wire, &want)
		if (err == nil) != (wantErr == nil) || err == nil && !proto.Equal(&got, &want) {
			t.Fatalf("got %v, %v; want %v, %v", &got, err, &want, wantErr)
		}
		if at := firstRawOffset(wire); err == nil && len(want.RawInputContents) > 0 && !bytes.HasPrefix(wire[at:], want.RawInputContents[0]) {
			t.Fatalf("the first raw tensor is not at %d", at)
		}
	})
}
