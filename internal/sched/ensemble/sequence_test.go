package ensemble

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"neso/internal/infer"
)

const idlesAMinute = "sequence_batching { max_sequence_idle_microseconds: 60000000 }"

var (
	opening = infer.Sequence{ID: "s", Start: true}
	middle  = infer.Sequence{ID: "s"}
	closing = infer.Sequence{ID: "s", End: true}
)

// stateful adds a member with sequences, which takes as many seconds as its input says,
// and the ensemble "wrapped" around it.
func (g *rig) stateful() {
	g.member("stateful", ports("in", "out")+idlesAMinute, func(r *infer.Request) {
		if n := valueOf(r.Inputs, "in"); g.work(r, time.Duration(n)*time.Second) {
			r.Answer(g.tensors("out", n))
		}
	})
	g.ensemble("wrapped", ports("x", "y")+steps("", "stateful: in=x -> out=y"))
}

func (g *rig) inSequence(model string, sequence infer.Sequence, x int64) *caller {
	g.t.Helper()
	c := g.caller(model, values{"x": x})
	c.Sequence = sequence
	return c.start()
}

func TestAResponseNamesItsSequence(t *testing.T) {
	onFakeTime(t, func(t *testing.T, g *rig) {
		g.function("double", 0, double)
		g.ensemble("inner", ports("x", "y")+steps("", "double: in=x -> out=y"))
		g.member("choose", ports("in", "out"), func(r *infer.Request) {
			time.Sleep(time.Second)
			r.Sink.Send(infer.Response{Outputs: g.tensors("out", 1), Parameters: infer.Parameters{{Key: "sequence_id", Value: int64(7)}}, Final: true})
		})
		g.ensemble("outer", ports("x", "a b")+steps("", "inner: x=x -> y=a", "choose: in=x -> out=b"))
		reported := func(model string, sequence infer.Sequence) string {
			return fmt.Sprint(g.inSequence(model, sequence, 1).wait().final.Parameters)
		}
		expectEqual(t, "none", reported("inner", infer.Sequence{}), "[{sequence_id 0} {sequence_start false} {sequence_end false}]")
		expectEqual(t, "the request's", reported("inner", infer.Sequence{ID: "s", End: true}), "[{sequence_id s} {sequence_start false} {sequence_end true}]")
		expectEqual(t, "a member's", reported("outer", infer.Sequence{}), "[{sequence_id 7} {sequence_start false} {sequence_end false}]")
	})
}

func TestOnlyTheCallerCancelsAStatefulStep(t *testing.T) {
	onFakeTime(t, func(_ *testing.T, g *rig) {
		g.stateful()
		picky := g.function("picky", 0, double)
		picky.wake, picky.refusal = time.Second, infer.Errorf(infer.Unavailable, "full")
		g.ensemble("e", ports("x", "a b")+steps("", "wrapped: x=x -> y=a", "picky: in=x -> out=b"))
		g.inSequence("e", opening, 5).expectError(infer.Unavailable, "full").after(5 * time.Second)

		c := g.inSequence("e", middle, 5)
		time.AfterFunc(2*time.Second, c.cancel)
		c.wait().after(2 * time.Second)
	})
}

func TestMaxInflightLetsASequenceGoOn(t *testing.T) {
	onFakeTime(t, func(_ *testing.T, g *rig) {
		g.stateful()
		g.ensemble("e", ports("x", "y")+steps("max_inflight_requests: 1", "stateful: in=x -> out=y"))
		g.inSequence("e", opening, 0).wait()
		g.inSequence("e", infer.Sequence{ID: "second", Start: true}, 10)
		synctest.Wait()
		third := g.inSequence("e", infer.Sequence{ID: "third", Start: true}, 1)
		g.inSequence("e", closing, 1).expect(values{"y": 1}).after(time.Second)
		third.expect(values{"y": 1}).after(11 * time.Second)
	})
}

func TestASequenceHoldsTheVersionUntilItEndsOrExpires(t *testing.T) {
	onFakeTime(t, func(t *testing.T, g *rig) {
		g.stateful()
		pre := g.function("pre", 0, double)
		e := g.ensemble("e", ports("x", "y")+steps("", "pre: in=x -> out=a", "wrapped: x=a -> y=y"))
		s, _ := e.scheduler.(*scheduler)
		expectHeld := func(when string, holds int64) {
			t.Helper()
			synctest.Wait()
			expectEqual(t, "holds "+when, e.holds.Load(), holds)
			expectEqual(t, "has it "+when, s.Has("s"), holds > 0)
		}
		g.inSequence("e", middle, 0).wait()
		expectHeld("with no start", 0)
		g.inSequence("e", opening, 0).wait()
		g.inSequence("e", opening, 0).wait()
		expectHeld("after two starts", 1)
		g.inSequence("e", closing, 0).wait()
		expectHeld("after the end", 0)

		g.inSequence("e", opening, 0).wait()
		g.inSequence("e", middle, 100).wait()
		time.Sleep(59 * time.Second)
		expectHeld("just before the expiry", 1)
		time.Sleep(time.Second)
		expectHeld("at the expiry", 0)

		g.inSequence("e", opening, 0).wait()
		s.End("s")
		expectHeld("once superseded", 0)

		c := g.inSequence("e", opening, 5)
		time.AfterFunc(time.Second, c.cancel)
		c.wait()
		expectHeld("after a cancellation", 0)

		pre.refusal = infer.Errorf(infer.Unavailable, "full")
		g.inSequence("e", opening, 0).wait()
		expectHeld("after a start that reached no state", 0)
	})
}
