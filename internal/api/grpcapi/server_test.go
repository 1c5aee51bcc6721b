package grpcapi

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"

	"neso/internal/pb"
)

func TestPanicFailsOnlyItsCall(t *testing.T) {
	engine := newFakeEngine()
	r := start(t, engine, Options{})
	s := openStream(r.ctx, t, r, engine)
	s.send("panics", "a", "")
	wantStatus(t, errorOf(s.Recv()), codes.Internal, "bug")
	wantStatus(t, errorOf(r.ModelInfer(r.ctx, &pb.ModelInferRequest{ModelName: "panics"})), codes.Internal, "bug")
	wantStatus(t, errorOf(r.ServerMetadata(r.ctx, &pb.ServerMetadataRequest{})), codes.Internal, "bug")

	check(t, errorOf(r.ModelInfer(r.ctx, echoBytes([]byte{1}))))
	if got := strings.Count(r.log.String(), "gRPC handler panicked"); got != 3 {
		t.Errorf("logged %d panics, want 3", got)
	}
}

func TestShutdownFinishesWorkAndEndsIdleStreams(t *testing.T) {
	engine := newFakeEngine()
	r := start(t, engine, Options{})
	unary, unaryDone := callHeld(r.ctx, t, r, engine)
	busy, idle := openStream(r.ctx, t, r, engine), openStream(r.ctx, t, r, engine)
	streamed := busy.hold("held", "a", "")
	idle.send("echo", "b", "")
	idle.want("b final")

	watch, err := healthpb.NewHealthClient(r.conn).Watch(r.ctx, &healthpb.HealthCheckRequest{})
	check(t, err)
	check(t, errorOf(watch.Recv()))
	reflection, err := reflectionpb.NewServerReflectionClient(r.conn).ServerReflectionInfo(r.ctx)
	check(t, err)
	check(t, reflection.Send(&reflectionpb.ServerReflectionRequest{MessageRequest: &reflectionpb.ServerReflectionRequest_ListServices{}}))
	check(t, errorOf(reflection.Recv()))

	stopped := make(chan error, 1)
	go func() { stopped <- r.server.Shutdown(r.ctx) }()
	wantStatus(t, errorOf(idle.Recv()), codes.Unavailable, "shutting down")
	wantStatus(t, errorOf(watch.Recv()), codes.Unavailable, "shutting down")
	wantStatus(t, errorOf(reflection.Recv()), codes.Unavailable, "shutting down")
	if len(stopped) > 0 || unary.Context.Err() != nil || streamed.Context.Err() != nil {
		t.Error("accepted requests were given up")
	}

	unary.Answer(nil)
	check(t, receive(t, unaryDone))
	streamed.Sink.Send(engine.text("done", true))
	busy.want("a done final")
	wantStatus(t, errorOf(busy.Recv()), codes.Unavailable, "shutting down")
	check(t, receive(t, stopped))
}

func TestShutdownGivesUpWhenItsContextEnds(t *testing.T) {
	engine := newFakeEngine()
	r := start(t, engine, Options{})
	stuck, done := callHeld(r.ctx, t, r, engine)
	ended, cancel := context.WithCancel(r.ctx)
	cancel()
	if err := r.server.Shutdown(ended); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want the context's error", err)
	}
	wantStatus(t, receive(t, done), codes.Unavailable, "")
	receive(t, stuck.Context.Done())
	stuck.Answer(nil)
}

// dialFrames speaks bare HTTP/2, since gRPC's client will not ping often.
func dialFrames(t *testing.T, opts Options) *http2.Framer {
	t.Helper()
	conn, err := net.Dial("tcp", start(t, newFakeEngine(), opts).conn.Target())
	check(t, err)
	t.Cleanup(func() { conn.Close() })
	check(t, conn.SetDeadline(time.Now().Add(patience)))
	check(t, errorOf(io.WriteString(conn, http2.ClientPreface)))
	frames := http2.NewFramer(conn, conn)
	check(t, frames.WriteSettings())
	return frames
}

// goAway reads up to the next ping or GOAWAY, and returns the latter's reason.
func goAway(t *testing.T, frames *http2.Framer) string {
	t.Helper()
	for {
		frame, err := frames.ReadFrame()
		check(t, err)
		switch frame := frame.(type) {
		case *http2.PingFrame:
			return ""
		case *http2.GoAwayFrame:
			return string(frame.DebugData())
		}
	}
}

func TestPingPolicy(t *testing.T) {
	for name, c := range map[string]struct {
		opts Options
		want string
	}{
		"default":       {Options{}, ""},
		"least gap":     {Options{MinPingInterval: time.Hour}, "too_many_pings"},
		"without calls": {Options{RefusePingsWithoutCalls: true}, "too_many_pings"},
	} {
		t.Run(name, func(t *testing.T) {
			frames, got := dialFrames(t, c.opts), ""
			for i := 0; i < 10 && got == ""; i++ {
				check(t, frames.WritePing(false, [8]byte{}))
				got = goAway(t, frames)
			}
			if got != c.want {
				t.Errorf("sent away for %q, want %q", got, c.want)
			}
		})
	}
}

func TestMaxConnectionAge(t *testing.T) {
	if got := goAway(t, dialFrames(t, Options{MaxConnectionAge: time.Millisecond})); got != "max_age" {
		t.Errorf("sent away for %q, want max_age", got)
	}
}

func TestDrainSendsClientsAwayAndStillAnswers(t *testing.T) {
	engine := newFakeEngine()
	r := start(t, engine, Options{})
	unary, unaryDone := callHeld(r.ctx, t, r, engine)
	stream := openStream(r.ctx, t, r, engine)
	streamed := stream.hold("held", "a", "")

	r.server.BeginDrain()
	// The second time, it is the connection that the probe made.
	for range 2 {
		if !r.conn.WaitForStateChange(r.ctx, connectivity.Ready) {
			t.Fatal("the client was not sent away")
		}
		probe, err := healthpb.NewHealthClient(r.conn).Check(r.ctx, &healthpb.HealthCheckRequest{})
		check(t, err)
		wantMessage(t, probe, "status: NOT_SERVING")
	}

	unary.Answer(nil)
	check(t, receive(t, unaryDone))
	streamed.Sink.Send(engine.text("done", true))
	stream.want("a done final")
	wantStatus(t, errorOf(stream.Recv()), codes.Unavailable, "shutting down")
}

func TestShutdownFailsOnlyIfItCutsOffAReply(t *testing.T) {
	// A copied reply waits in gRPC's queue, and a lent one keeps its handler.
	for size, handlers := range map[int]int64{0: 0, loanPiece / 2: 0, 4 * loanPiece: 1} {
		unread, engine := size > 0, newFakeEngine()
		r := start(t, engine, Options{}, grpc.WithStaticStreamWindowSize(1<<16))
		check(t, errorOf(r.ModelInfer(r.ctx, echoBytes(make([]byte, 1<<20)))))
		if unread {
			call, err := r.conn.NewStream(r.ctx, &grpc.StreamDesc{}, pb.GRPCInferenceService_ModelInfer_FullMethodName)
			check(t, err)
			check(t, call.SendMsg(echoBytes(make([]byte, size))))
			check(t, errorOf(call.Header()))
		}
		eventually(t, "the handlers return", func() bool { return r.server.open.Load() == handlers })
		silent, err := net.Dial("tcp", r.conn.Target())
		check(t, err)
		check(t, errorOf(silent.Read(make([]byte, 1)))) // the server's settings

		ctx, cancel := context.WithTimeout(r.ctx, 50*time.Millisecond)
		if err := r.server.Shutdown(ctx); (err != nil) != unread {
			t.Errorf("with an unread reply: %v; got %v", unread, err)
		}
		cancel()
		check(t, silent.Close())
	}
}
