package grpcapi

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"neso/internal/infer"
	"neso/internal/overload"
	"neso/internal/tensor"
)

const stallTimeout = overload.DefaultClientTimeout

func testOutbox() *outbox {
	return newOutbox(overload.New(overload.Options{}, slog.New(slog.DiscardHandler)), maxOpenBytes)
}

// returned runs f until it returns or blocks, and reports from then on whether it has returned.
func returned(f func()) func() bool {
	var done atomic.Bool
	go func() {
		f()
		done.Store(true)
	}()
	return func() bool {
		synctest.Wait()
		return done.Load()
	}
}

// settle plays the writer for the replies that are ready.
func settle(o *outbox) {
	replies, _ := o.take(nil)
	go func() { _, _ = o.take(replies) }()
}

func TestOutboxStopsTheReaderWhenFull(t *testing.T) {
	large := []tensor.Tensor{{Data: make([]byte, 1<<20)}}
	for name, c := range map[string]struct {
		calls, size int
		outputs     []tensor.Tensor
	}{
		"of requests":      {calls: maxOpenCalls},
		"of request bytes": {calls: 2, size: maxOpenBytes / 2},
		"of reply bytes":   {calls: maxOpenBytes >> 20, outputs: large},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				o := testOutbox()
				defer o.abandon(context.Canceled)
				for range c.calls {
					call := &streamCall{outbox: o, size: c.size}
					if !o.awaitRoom() || !o.admit(call) {
						t.Fatal("refused a call")
					}
					call.Send(infer.Response{Outputs: c.outputs, Final: true})
				}
				reading := returned(func() { o.awaitRoom() })
				if reading() {
					t.Fatal("the reader goes on although nothing was written")
				}
				settle(o)
				if !reading() {
					t.Fatal("the reader waits although everything was written")
				}
			})
		})
	}
}

func TestOutboxHoldsBackAllButFinalReplies(t *testing.T) {
	for name, relieve := range map[string]func(*outbox){
		"until written":   settle,
		"until abandoned": func(o *outbox) { o.abandon(context.Canceled) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				o := testOutbox()
				defer o.abandon(context.Canceled)
				talking, ending := &streamCall{outbox: o, decoupled: true}, &streamCall{outbox: o, decoupled: true}
				for _, call := range []*streamCall{talking, ending} {
					o.admit(call)
					for range maxUnsentReplies {
						call.Send(infer.Response{})
					}
				}
				if !returned(func() { ending.Send(infer.Response{Final: true}) })() {
					t.Fatal("a final reply waits")
				}
				sent := returned(func() { talking.Send(infer.Response{}) })
				if sent() {
					t.Fatal("the model is not held back")
				}
				relieve(o)
				if !sent() {
					t.Fatal("the model is still held back")
				}
			})
		})
	}
}

func TestAReaderThatStopsIsGivenUpOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o, cancelled := testOutbox(), make(chan time.Time, 1)
		o.stalled = func() { cancelled <- time.Now() }
		c := &streamCall{outbox: o, decoupled: true}
		o.admit(c)
		began := time.Now()
		time.AfterFunc(time.Second, func() { o.written.Add(1) })
		for range maxUnsentReplies + 1 {
			c.Send(infer.Response{})
		}
		if _, end := o.take(nil); !errors.Is(end, errStalled) || (<-cancelled).Sub(began) != 2*stallTimeout {
			t.Errorf("the stream ended with %v after %v", end, time.Since(began))
		}
	})
}
