package grpcapi

import (
	"errors"
	"os"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"google.golang.org/grpc/codes"
)

func TestAClientThatAnswersNoPingIsDropped(t *testing.T) {
	t.Parallel() // the least wait for a ping is a second
	frames, pings := dialFrames(t, Options{KeepaliveTime: time.Second, KeepaliveTimeout: 200 * time.Millisecond}), 0
	began := time.Now()
	for {
		frame, err := frames.ReadFrame()
		if _, ok := frame.(*http2.PingFrame); ok {
			pings++
		}
		if errors.Is(err, os.ErrDeadlineExceeded) || time.Since(began) > 19*time.Second {
			t.Fatal("the connection lasted as long as with the defaults")
		} else if err != nil {
			break
		}
	}
	if pings != 1 {
		t.Errorf("got %d pings, want 1", pings)
	}
}

func TestGraceEndsTheCallsOfAnOldConnection(t *testing.T) {
	t.Parallel()
	engine := newFakeEngine()
	r := start(t, engine, Options{MaxConnectionAge: 100 * time.Millisecond, MaxConnectionAgeGrace: 900 * time.Millisecond})
	held, done := callHeld(r.ctx, t, r, engine)
	wantStatus(t, receive(t, done), codes.Unavailable, "")
	receive(t, held.Context.Done())
	held.Answer(nil)
}
