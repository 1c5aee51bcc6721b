package dynamic

import (
	"context"
	"testing"
	"time"

	"neso/internal/infer"
)

const ordered = `dynamic_batching { preserve_ordering: true default_queue_policy { default_timeout_microseconds: 1000000 allow_timeout_override: true } }`

func TestOrderingHoldsAnswersButNotInstances(t *testing.T) {
	models := []executorFunc{taking(10 * ms), taking(ms)}
	withRig(t, ordered, models, func(g *rig) {
		g.submit(plain("abc")...)
		g.wantBatches("0s a", "0s b", "1ms c")
		g.wantResponses("10ms a ok", "10ms b ok", "10ms c ok")
	})
	withRig(t, `dynamic_batching {}`, models, func(g *rig) {
		g.submit(plain("abc")...)
		g.wantResponses("1ms b ok", "2ms c ok", "10ms a ok")
	})
}

func TestOrderingWithAnswersAfterExecute(t *testing.T) {
	after := map[string]time.Duration{"a": 2 * ms, "b": 4 * ms, "c": ms, "d": 5 * ms}
	model := func(b *infer.Batch) { go taking(after[b.Requests[0].ID])(b) }
	withRig(t, ordered, one(model), func(g *rig) {
		g.submit(plain("abcd")...)
		g.wantResponses("2ms a ok", "4ms b ok", "4ms c ok", "5ms d ok")
	})
}

func TestDroppedRequestsDoNotWedgeTheOrder(t *testing.T) {
	withRig(t, ordered, one(taking(10*ms)), func(g *rig) {
		ctx, cancel := context.WithCancel(context.Background())
		time.AfterFunc(2*ms, cancel)
		g.submit(infer.Request{ID: "a"}, infer.Request{ID: "b", Context: ctx}, infer.Request{ID: "c", Timeout: ms}, infer.Request{ID: "d"})
		g.wantResponses("1ms c unavailable", "2ms b cancelled", "10ms a ok", "20ms d ok")
	})
}

func TestPanicsDoNotWedgeTheOrder(t *testing.T) {
	panicking := func(*infer.Batch) { time.Sleep(5 * ms); panic("model") }
	withRig(t, ordered, []executorFunc{panicking, taking(ms)}, func(g *rig) {
		g.submit(plain("ab")...)
		g.wantResponses("5ms a internal", "5ms b ok")
	})
	withRig(t, ordered, []executorFunc{taking(5 * ms), taking(ms)}, func(g *rig) {
		r := g.request(infer.Request{ID: "a"})
		r.Sink = infer.SinkFunc(func(infer.Response) { panic("sink") })
		if err := g.Submit(r); err != nil {
			t.Fatal(err)
		}
		g.submit(plain("b")...)
		g.wantResponses("5ms b ok")
	})
}

func TestSlowReaderHoldsBackOnlyItsOwnStream(t *testing.T) {
	var returned [2]time.Time
	first := func(b *infer.Batch) {
		taking(2 * ms)(b)
		returned[0] = time.Now()
	}
	streaming := func(b *infer.Batch) {
		r := b.Requests[0]
		r.Sink.Send(infer.Response{})
		time.Sleep(3 * ms)
		r.Sink.Send(infer.Response{})
		r.Answer(nil)
		returned[1] = time.Now()
	}
	withRig(t, ordered, []executorFunc{first, streaming}, func(g *rig) {
		g.submit(plain("a")...)
		r := g.request(infer.Request{ID: "b"})
		sink := r.Sink
		r.Sink = infer.SinkFunc(func(response infer.Response) {
			if !response.Final {
				time.Sleep(10 * ms)
			}
			sink.Send(response)
		})
		if err := g.Submit(r); err != nil {
			t.Fatal(err)
		}
		g.wantResponses("2ms a ok", "12ms b part", "22ms b part", "22ms b ok")
		g.Close()
		if a, b := returned[0].Sub(g.start), returned[1].Sub(g.start); a != 2*ms || b != 22*ms {
			t.Errorf("the instances returned at %v and %v, want 2ms and 22ms", a, b)
		}
	})
}
