package grpcapi

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

	"neso/internal/infer"
	"neso/internal/pb"
)

type testStream struct {
	pb.GRPCInferenceService_ModelStreamInferClient
	t      *testing.T
	engine *fakeEngine
}

func openStream(ctx context.Context, t *testing.T, r *rig, engine *fakeEngine) testStream {
	t.Helper()
	rpc, err := r.ModelStreamInfer(ctx)
	check(t, err)
	return testStream{rpc, t, engine}
}

func startStream(t *testing.T) (testStream, *fakeEngine) {
	t.Helper()
	engine := newFakeEngine()
	r := start(t, engine, Options{})
	return openStream(r.ctx, t, r, engine), engine
}

func (s testStream) send(model, id, rest string) {
	s.t.Helper()
	check(s.t, s.Send(request(s.t, fmt.Sprintf("model_name: %q id: %q %s", model, id, rest))))
}

// hold sends a request and returns it as the model gets it.
func (s testStream) hold(model, id, rest string) *infer.Request {
	s.t.Helper()
	s.send(model, id, rest)
	return receive(s.t, s.engine.held)
}

// want reads the next replies, each as "ID [OUTPUT] [error: TEXT] [more|final]".
func (s testStream) want(replies ...string) {
	s.t.Helper()
	for _, want := range replies {
		out, err := s.Recv()
		check(s.t, err)
		words := []string{out.GetInferResponse().GetId()}
		for _, data := range out.GetInferResponse().GetRawOutputContents() {
			words = append(words, string(data))
		}
		if out.ErrorMessage != "" {
			words = append(words, "error: "+out.ErrorMessage)
		}
		if flag := out.GetInferResponse().GetParameters()["triton_final_response"]; flag != nil {
			words = append(words, map[bool]string{false: "more", true: "final"}[flag.GetBoolParam()])
		}
		if got := strings.Join(words, " "); got != want {
			s.t.Fatalf("got reply %.80q, want %.80q", got, want)
		}
	}
}

func (s testStream) wantCleanEnd() {
	s.t.Helper()
	check(s.t, s.CloseSend())
	if out, err := s.Recv(); !errors.Is(err, io.EOF) {
		s.t.Fatalf("got %v, %v; want the end of the stream", out, err)
	}
}

func TestStreamReply(t *testing.T) {
	s, _ := startStream(t)
	s.send("echo", "a", inputX("UINT8", `shape: 1 contents {uint_contents: 9}`))
	got, err := s.Recv()
	check(t, err)
	wantMessage(t, got, `infer_response {
		model_name: "echo" model_version: "3" id: "a"
		parameters {key: "triton_final_response" value {bool_param: true}}
		outputs {name: "x" datatype: "UINT8" shape: 1} raw_output_contents: "\x09"}`)
	s.wantCleanEnd()
}

func TestStreamKeepsRequestOrderAndDrainsAfterHalfClose(t *testing.T) {
	s, engine := startStream(t)
	var held []*infer.Request
	var want []string
	for i := range 200 {
		id := strconv.Itoa(i)
		if i%7 == 3 {
			s.send("missing", id, "")
			want = append(want, id+" error: unknown model 'missing'")
			continue
		}
		held = append(held, s.hold("held", id, ""))
		want = append(want, id+" "+id+" final")
	}
	check(t, s.CloseSend())

	rand.New(rand.NewPCG(1, 2)).Shuffle(len(held), func(i, j int) { held[i], held[j] = held[j], held[i] })
	var instances sync.WaitGroup
	for batch := range slices.Chunk(held, 50) {
		instances.Go(func() {
			for _, r := range batch {
				r.Sink.Send(engine.text(r.ID, true))
			}
		})
	}
	instances.Wait()
	s.want(want...)
	s.wantCleanEnd()
}

func TestDecoupledRepliesGoOutAsTheyCome(t *testing.T) {
	s, engine := startStream(t)
	ordered, a, b := s.hold("held", "ordered", ""), s.hold("decoupled", "a", ""), s.hold("decoupled", "b", "")
	b.Sink.Send(engine.text("b1", false))
	a.Sink.Send(engine.text("a1", false))
	b.Sink.Send(infer.Response{Err: errors.New("hiccup")})
	b.Sink.Send(engine.text("b2", true))
	s.want("b b1 more", "a a1 more", "b error: hiccup more", "b b2 final")

	ordered.Sink.Send(engine.text("late", true))
	a.Sink.Send(engine.text("a2", true))
	s.want("ordered late final", "a a2 final")
	s.wantCleanEnd()
}

func TestBareFinalFlag(t *testing.T) {
	const enable = `parameters {key: "triton_enable_empty_final_response" value {bool_param: true}}`
	s, _ := startStream(t)
	s.hold("decoupled", "dropped", "").Answer(nil)
	s.hold("decoupled", "asked-for", enable).Answer(nil)
	s.hold("held", "only-reply", "").Answer(nil)
	s.want("asked-for final", "only-reply final")
	s.wantCleanEnd()
}

func TestStreamSurvivesErrors(t *testing.T) {
	s, _ := startStream(t)
	s.send("echo", "a", `parameters {key: "k"}`)
	s.hold("held", "b", "").Fail(errors.New("bad \xff"))
	s.hold("held", "c", "").Fail(errors.New(""))
	s.send("echo", "d", "")
	s.want(
		"a error: model 'echo': parameter 'k' has no value",
		"b error: bad \uFFFD final",
		"c error: the model failed and gave no reason final",
		"d final",
	)
	s.wantCleanEnd()
}

func TestStreamClosesOnErrorIfAsked(t *testing.T) {
	engine := newFakeEngine()
	r := start(t, engine, Options{})
	s := openStream(metadata.AppendToOutgoingContext(r.ctx, "triton_grpc_error", "true"), t, r, engine)
	s.send("missing", "refused", "")
	before, failing, after := s.hold("held", "before", ""), s.hold("held", "failing", ""), s.hold("held", "after", "")
	failing.Fail(infer.Errorf(infer.Unavailable, "try later"))
	before.Sink.Send(engine.text("fine", true))

	s.want("refused error: unknown model 'missing'", "before fine final")
	wantStatus(t, errorOf(s.Recv()), codes.Unavailable, "try later")
	receive(t, after.Context.Done())
	after.Sink.Send(engine.text("dropped", true))
}

func TestCancellingAStreamCancelsItsRequests(t *testing.T) {
	engine := newFakeEngine()
	r := start(t, engine, Options{})
	ctx, cancel := context.WithCancel(r.ctx)
	s := openStream(ctx, t, r, engine)
	first, second, talker := s.hold("held", "first", ""), s.hold("held", "second", ""), s.hold("decoupled", "talker", "")
	second.Sink.Send(engine.text("waiting for the first", true))
	stopped := make(chan struct{})
	go func() {
		for talker.Context.Err() == nil {
			talker.Sink.Send(engine.text("token", false))
		}
		talker.Answer(nil)
		close(stopped)
	}()
	s.want("talker token more")

	cancel()
	receive(t, stopped)
	receive(t, first.Context.Done())
	first.Sink.Send(engine.text("dropped", true))
}

func TestSlowReaderGetsEveryReply(t *testing.T) {
	engine := newFakeEngine()
	r := start(t, engine, Options{}, grpc.WithStaticStreamWindowSize(64<<10))
	s := openStream(r.ctx, t, r, engine)
	talker, chunk := s.hold("decoupled", "a", ""), strings.Repeat("x", 32<<10)
	const count = 4 * maxUnsentReplies
	go func() {
		for i := range count {
			talker.Sink.Send(engine.text(chunk+strconv.Itoa(i), false))
			if held := engine.unreleased.Load(); held > maxUnsentReplies {
				t.Errorf("the stream holds %d replies", held)
			}
		}
		talker.Sink.Send(engine.text("end", true))
	}()
	eventually(t, "replies back up", func() bool { return engine.unreleased.Load() >= maxUnsentReplies/2 })
	for i := range count {
		s.want("a " + chunk + strconv.Itoa(i) + " more")
	}
	s.want("a end final")
	s.wantCleanEnd()
}
