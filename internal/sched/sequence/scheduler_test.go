package sequence

import (
	"context"
	"testing"
	"time"

	"neso/internal/infer"
	"neso/internal/tensor"
)

const (
	oneSlot    = `sequence_batching {}`
	notStarted = "to model 'm' must specify the START flag on the first request of the sequence"
	decoupled  = ` model_transaction_policy { decoupled: true }`
)

func TestRefusals(t *testing.T) {
	withRig(t, `max_batch_size: 2 `+oneSlot, func(g *rig) {
		r := g.request("[a1")
		r.Rows = 2
		wantError(t, g.Submit(r), infer.InvalidArgument, "inference request to model 'm' must specify batch-size 1 due to requirements of sequence batcher")
		r.Rows, r.Sequence.ID = 1, nil
		wantError(t, g.Submit(r), infer.InvalidArgument, "inference request to model 'm' must specify a non-zero or non-empty correlation ID")
		r.Sequence = infer.Sequence{ID: "a\nb"}
		wantError(t, g.Submit(r), infer.InvalidArgument, `inference request for sequence a\nb `+notStarted)

		g.send("[7a [b1 b2]")
		wantError(t, g.Submit(g.request("b3")), infer.InvalidArgument, notStarted)
		r.Sequence = infer.Sequence{ID: uint64(7)} // which is not "7"
		wantError(t, g.Submit(r), infer.InvalidArgument, "sequence 7 "+notStarted)
		g.wantResponses("1ms 7a", "2ms b1", "3ms b2")
	}, taking(ms))
}

func TestIdleTimeCountsFromTheLastResponse(t *testing.T) {
	for _, model := range []executorFunc{taking(5 * time.Second), later(taking(5 * time.Second))} {
		for _, config := range []string{oneSlot, oneSlot + decoupled} {
			withRig(t, config, func(g *rig) {
				g.send("[a1")
				time.Sleep(6*time.Second - 1)
				if !g.Has("a") || g.holds.Load() != 1 {
					t.Error("the sequence ended early")
				}
				time.Sleep(2 * time.Nanosecond)
				if g.Has("a") || g.holds.Load() != 0 {
					t.Error("the sequence outlived its idle time")
				}
				wantError(t, g.Submit(g.request("a2")), infer.InvalidArgument, "after 1s idle")
			}, model)
		}
	}
}

func TestCancellingAQueuedRequestEndsItsSequence(t *testing.T) {
	withRig(t, oneSlot, func(g *rig) {
		g.send("[a1 a2")
		cancel := g.cancellable("a3")
		g.send("a4 [b1]")
		time.Sleep(ms)
		cancel()
		time.Sleep(ms)
		wantError(t, g.Submit(g.request("a5")), infer.InvalidArgument, notStarted)
		g.wantResponses("1ms a3 cancelled", "1ms a4 cancelled", "10ms a1", "20ms a2", "30ms b1")
	}, taking(10*ms))
}

func TestCancellingARunningRequestSparesARestart(t *testing.T) {
	withRig(t, oneSlot, func(g *rig) {
		cancel := g.cancellable("[a1")
		g.send("a2")
		cancel()
		g.send("[a3 a4]")
		g.wantResponses("10ms a2 cancelled", "10ms a1", "20ms a3", "30ms a4")
	}, taking(10*ms))
}

func TestARequestCancelledOnArrivalEndsItsSequence(t *testing.T) {
	withRig(t, oneSlot, func(g *rig) {
		g.send("[a1 [b1]")
		r := g.request("a2")
		ctx, cancel := context.WithCancel(r.Context)
		cancel()
		r.Context = ctx
		wantError(t, g.Submit(r), infer.Cancelled, "gave up")
		g.wantResponses("10ms a1", "20ms b1")
	}, taking(10*ms))
}

func TestBacklogTimeoutAndCancellation(t *testing.T) {
	withRig(t, oneSlot, func(g *rig) {
		timed := func(word string, timeout time.Duration) *infer.Request {
			r := g.request(word)
			r.Timeout = timeout
			return r
		}
		g.submit(timed("[a1", 1), timed("a2]", 1), timed("[b1", time.Hour), timed("b2", 5*ms))
		cancel := g.cancellable("[c1")
		g.submit(timed("[d1]", 25*ms))
		if got := g.Pending(); got != 5 {
			t.Errorf("%d pending, want 5", got)
		}
		cancel()
		g.wantResponses("0s c1 cancelled", "5ms b1 unavailable", "5ms b2 unavailable", "10ms a1", "20ms a2", "30ms d1")
		wantError(t, g.errs["b1"], infer.Unavailable, "timeout of the corresponding sequence has been expired")
	}, taking(10*ms))
}

func TestASequenceWaitsForALateAnswer(t *testing.T) {
	withRig(t, `max_batch_size: 2 `+oneSlot, func(g *rig) {
		g.send("[a1 a2")
		time.Sleep(ms)
		g.send("[b1")
		g.wantBatches("0s a1", "1ms - b1", "10ms a2")
	}, later(taking(10*ms)))
}

func TestADecoupledModelMayAnswerASequenceOnItsFirstRequest(t *testing.T) {
	var first *infer.Request
	withRig(t, oneSlot+decoupled, func(g *rig) {
		g.send("[a1 a2")
		time.Sleep(time.Minute)
		g.send("a3]")
		g.wantResponses("0s a1 part", "0s a2", "1m0s a1 part", "1m0s a3", "1m0s a1")
	}, func(b *infer.Batch) {
		r := b.Requests[0]
		if r.Sequence.Start {
			first = r
			return
		}
		end := r.Sequence.End
		first.Sink.Send(infer.Response{})
		if r.Answer(nil); end {
			first.Answer(nil)
		}
	})
}

func TestCancellingAnOpenDecoupledRequestFreesTheSlot(t *testing.T) {
	withRig(t, oneSlot+decoupled, func(g *rig) {
		cancel := g.cancellable("[a1")
		g.send("[b1]")
		time.Sleep(ms)
		cancel()
		g.wantBatches("0s a1", "1ms b1")
	}, later(taking(time.Minute)))
}

func TestIterativeRequestsGetSequencesOfTheirOwn(t *testing.T) {
	const config = `max_batch_size: 4 sequence_batching { iterative_sequence: true
		control_input { name: "start" control { bool_false_true: [false, true] } }
		control_input { name: "id" control { kind: CONTROL_SEQUENCE_CORRID data_type: TYPE_STRING } } }`
	withRig(t, config, func(g *rig) {
		x, y := g.request("x"), g.request("y")
		x.Sequence, y.Sequence = infer.Sequence{}, infer.Sequence{}
		g.submit(g.request("[1a"), x, y)
		if g.holds.Load() != 1 || x.Sequence.ID != nil {
			t.Errorf("%d holds are left, and the request has ID %v", g.holds.Load(), x.Sequence.ID)
		}
		g.wantResponses(`0s 1a start=[true] id=["1"]`, `0s x start=[true] id=["2"]`, `0s y start=[true] id=["3"]`)
	}, func(b *infer.Batch) {
		for _, r := range b.Requests {
			r.Answer(append([]tensor.Tensor{}, r.Inputs...))
		}
	})
}

func TestAPanicFailsOnlyItsRequests(t *testing.T) {
	withRig(t, `max_batch_size: 2 `+oneSlot, func(g *rig) {
		g.send("[a1 [b1 b2")
		g.wantResponses("0s a1", "0s b1 internal", "0s b2")
	}, func(b *infer.Batch) {
		if b.Requests[len(b.Requests)-1].ID == "b1" {
			panic("no")
		}
		taking(0)(b)
	})
}

func TestCloseFailsWhatIsQueued(t *testing.T) {
	withRig(t, oneSlot, func(g *rig) {
		g.send("[a1 a2")
		g.Close()
		if took := time.Since(g.start); took != 10*ms {
			t.Errorf("Close returned after %v, want 10ms", took)
		}
		wantError(t, g.Submit(g.request("[b1")), infer.Unavailable, "is being unloaded")
		g.wantResponses("0s a2 unavailable", "10ms a1")
	}, taking(10*ms))
}

func TestABlockingRequestRunsOnItsCaller(t *testing.T) {
	withRig(t, oneSlot, func(g *rig) {
		r := g.request("[a1")
		r.Blocking = true
		g.submit(r)
		if took := time.Since(g.start); took != 10*ms || r.Batch == nil {
			t.Errorf("Submit returned after %v with batch %v", took, r.Batch)
		}
	}, taking(10*ms))
}
