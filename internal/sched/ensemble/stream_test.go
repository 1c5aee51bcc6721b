package ensemble

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"neso/internal/infer"
)

func TestResponsesAreWorkedOnTogetherAndKeepTheirOrder(t *testing.T) {
	onFakeTime(t, func(t *testing.T, g *rig) {
		g.counter("count")
		g.member("post", ports("in", "out"), func(r *infer.Request) {
			expectEqual(t, "holds memory", r.Origin.HoldsMemory, true)
			n := valueOf(r.Inputs, "in")
			time.Sleep(time.Duration(3-n) * time.Second)
			r.Answer(g.tensors("out", 10*n))
		})
		e := g.ensemble("e", ports("x", "y")+steps("", "count: in=x -> out=a", "post: in=a -> out=y"))
		expectEqual(t, "decoupled", e.cfg.GetModelTransactionPolicy().GetDecoupled(), true)
		g.caller("e", values{"x": 3}).start().expect(values{"y": 0}, values{"y": 10}, values{"y": 20}).after(3 * time.Second)
		g.caller("e", values{"x": 0}).start().expect()
	})
}

func TestTheFinalFlagStaysWithTheLastResponse(t *testing.T) {
	onFakeTime(t, func(t *testing.T, g *rig) {
		g.member("once", ports("in", "out")+decoupled, func(r *infer.Request) {
			began := time.Now()
			r.Answer(g.tensors("out", 4))
			expectEqual(t, "time in the final Send", time.Since(began), 0)
		})
		g.function("double", time.Second, double).wake = time.Second
		g.ensemble("e", ports("x", "y")+steps("", "once: in=x -> out=a", "double: in=a -> out=y"))
		c := g.caller("e", values{"x": 1}).start().expect(values{"y": 8})
		expectEqual(t, "outputs in the final response", len(c.final.Outputs), 1)
	})
}

func TestASlowReaderHoldsTheMemberBack(t *testing.T) {
	for text, ahead := range map[string]int64{
		steps("", "count: in=x -> out=y"):                                                  0,
		steps("", "count: in=x -> out=a", "double: in=a -> out=y"):                         defaultWindow,
		steps("max_inflight_requests: 3", "count: in=x -> out=a", "double: in=a -> out=y"): 3,
	} {
		onFakeTime(t, func(t *testing.T, g *rig) {
			sent := g.counter("count")
			g.function("double", 0, double)
			g.ensemble("e", ports("x", "y")+text)
			c := g.caller("e", values{"x": 1000})
			c.pace = time.Second
			c.start()
			time.Sleep(10500 * time.Millisecond)
			expectEqual(t, "responses sent", sent.Load(), 10+ahead)
			c.cancel()
			c.expectError(infer.Cancelled, "in ensemble 'e'").after(10500 * time.Millisecond)
		})
	}
}

func TestAMemberMayFeedItself(t *testing.T) {
	onFakeTime(t, func(t *testing.T, g *rig) {
		g.counter("count")
		m, instance := g.models["count"], make(chan struct{}, 1)
		act := m.act
		m.act = func(r *infer.Request) {
			instance <- struct{}{}
			act(r)
			<-instance
		}
		g.ensemble("e", ports("x", "y")+steps("", "count: in=x -> out=a", "count: in=a -> out=y"))
		const n = defaultWindow + 8
		expectEqual(t, "responses", len(g.caller("e", values{"x": n}).start().wait().got), n*(n-1)/2)
	})
}

func TestAMembersErrorFollowsItsEarlierResponses(t *testing.T) {
	onFakeTime(t, func(t *testing.T, g *rig) {
		g.member("flaky", ports("in", "out")+decoupled, func(r *infer.Request) {
			r.Sink.Send(infer.Response{Outputs: g.tensors("out", 1)})
			r.Sink.Send(infer.Response{Err: errors.New("out of words")})
			<-r.Context.Done()
			r.Answer(g.tensors("out", 2))
		})
		g.function("double", time.Second, double)
		g.ensemble("e", ports("x", "y")+steps("", "flaky: in=x -> out=a", "double: in=a -> out=y"))
		c := g.caller("e", values{"x": 1}).start().expectError(infer.Internal, "step 1 (model 'flaky'): out of words")
		expectEqual(t, "responses", fmt.Sprint(c.got), "[map[y:2]]")
	})
}

func TestALaterStepsErrorStopsTheStream(t *testing.T) {
	onFakeTime(t, func(t *testing.T, g *rig) {
		sent := g.counter("count")
		g.function("double", 0, double).refusal = infer.Errorf(infer.Unavailable, "full")
		g.ensemble("e", ports("x", "y")+steps("", "count: in=x -> out=a", "double: in=a -> out=y"))
		g.caller("e", values{"x": 1 << 40}).start().expectError(infer.Unavailable, "step 2 (model 'double'): full")
		if sent.Load() > 2*defaultWindow {
			t.Errorf("the member went on for %d responses", sent.Load())
		}
	})
}

func TestAResponseMayChooseTheSequenceOfLaterSteps(t *testing.T) {
	onFakeTime(t, func(t *testing.T, g *rig) {
		g.member("split", ports("in", "out")+decoupled, func(r *infer.Request) {
			for i := range int64(3) {
				r.Sink.Send(infer.Response{Outputs: g.tensors("out", i), Final: i == 2, Parameters: infer.Parameters{
					{Key: "sequence_id", Value: int64(7)}, {Key: "sequence_start", Value: i == 0}, {Key: "sequence_end", Value: i == 2},
				}})
			}
		})
		g.member("delay", ports("in", "out"), func(r *infer.Request) {
			n := valueOf(r.Inputs, "in")
			time.Sleep(time.Duration(3-n) * time.Second)
			r.Answer(g.tensors("out", n))
		})
		var seen []infer.Sequence
		g.member("stateful", ports("in", "out"), func(r *infer.Request) {
			seen = append(seen, r.Sequence)
			r.Answer(g.tensors("out", valueOf(r.Inputs, "in")))
		})
		g.ensemble("inner", ports("x", "y")+steps("", "split: in=x -> out=y"))
		g.ensemble("e", ports("x", "y")+steps("", "inner: x=x -> y=a", "delay: in=a -> out=b", "stateful: in=b -> out=y"))
		g.caller("e", values{"x": 1}).start().expect(values{"y": 0}, values{"y": 1}, values{"y": 2})
		expectEqual(t, "sequences", fmt.Sprint(seen), "[{7 true false} {7 false false} {7 false true}]")
	})
}

func TestASlowReaderHoldsBackAMemberThatFeedsAnEnsemble(t *testing.T) {
	onFakeTime(t, func(t *testing.T, g *rig) {
		sent := g.counter("count")
		g.member("echo", ports("in", "out")+decoupled, func(r *infer.Request) { r.Answer(g.tensors("out", 1)) })
		g.ensemble("inner", ports("x", "y")+steps("", "echo: in=x -> out=y"))
		g.ensemble("e", ports("x", "y")+steps("", "count: in=x -> out=a", "inner: x=a -> y=y"))
		c := g.caller("e", values{"x": 1000})
		c.pace = time.Hour
		c.start()
		time.Sleep(time.Second)
		expectEqual(t, "responses sent", sent.Load(), defaultWindow)
		c.cancel()
		c.wait()
	})
}

func TestAMemberThatCannotBeHeldBackFailsAtTheCap(t *testing.T) {
	onFakeTime(t, func(t *testing.T, g *rig) {
		sent := g.counter("count")
		g.ensemble("inner", ports("x", "y")+steps("", "count: in=x -> out=y"))
		g.ensemble("e", ports("x", "y")+steps("", "count: in=x -> out=a", "inner: x=a -> y=y"))
		g.models["inner"].wake = time.Second
		g.caller("e", values{"x": 1 << 40}).start().expectError(infer.Unavailable, "step 1 (model 'count'): it is 4096 responses ahead")
		expectEqual(t, "responses sent", sent.Load(), maxBacklog+1)
	})
}
