package ensemble

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"neso/internal/infer"
	"neso/internal/sched"
	"neso/internal/tensor"
)

// fork adds an ensemble with a = 2x, which takes 3 s, and b = -x, which takes 5 s.
func fork(g *rig) *model {
	g.function("double", 3*time.Second, double)
	g.function("negate", 5*time.Second, negate)
	return g.ensemble("e", ports("x", "a b")+steps("", "double: in=x -> out=a", "negate: in=x -> out=b"))
}

func TestIndependentStepsRunTogether(t *testing.T) {
	onFakeTime(t, func(t *testing.T, g *rig) {
		fork(g)
		c := g.caller("e", values{"x": 7}).start()
		c.expect(values{"a": 14, "b": -7}).after(5 * time.Second)
		expectEqual(t, "rows in the execution", c.Batch.Rows, 1)
	})
}

func TestStepsForOtherOutputsAreSkipped(t *testing.T) {
	onFakeTime(t, func(t *testing.T, g *rig) {
		fork(g)
		g.caller("e", values{"x": 7}, "a").start().expect(values{"a": 14}).after(3 * time.Second)
		expectEqual(t, "calls to negate", g.models["negate"].calls.Load(), 0)
	})
}

func TestTensorsAreSharedAndReleasedEarly(t *testing.T) {
	onFakeTime(t, func(t *testing.T, g *rig) {
		var made *byte
		link := func(r *infer.Request) {
			if &r.Inputs[0].Data[0] != made {
				t.Error("a tensor was copied")
			}
			if held := g.blocks.Load(); held > 1 {
				t.Errorf("%d blocks are held, and the step needs one", held)
			}
			outputs := g.tensors("out", valueOf(r.Inputs, "in")+1)
			made = &outputs[0].Data[0]
			r.Answer(outputs)
		}
		g.member("link", ports("in", "out"), link)
		g.ensemble("e", ports("x", "y")+steps("", "link: in=b -> out=y", "link: in=x -> out=a", "link: in=a -> out=b"))
		c := g.caller("e", values{"x": 1})
		made = &c.Inputs[0].Data[0]
		c.start().expect(values{"y": 4})
	})
}

func TestAChainRunsOnABlockingCallersGoroutine(t *testing.T) {
	onFakeTime(t, func(t *testing.T, g *rig) {
		goroutine := func() string {
			stack := make([]byte, 64)
			return strings.Fields(string(stack[:runtime.Stack(stack, false)]))[1]
		}
		callers := goroutine()
		g.member("link", ports("in", "out"), func(r *infer.Request) {
			expectEqual(t, "goroutine", goroutine(), callers)
			r.Answer(g.tensors("out", 1))
		})
		e := g.ensemble("e", ports("x", "y")+steps("", "link: in=x -> out=a", "link: in=a -> out=y"))
		c := g.caller("e", values{"x": 1})
		c.Blocking = true
		c.start().expect(values{"y": 1})
		expectEqual(t, "forks", e.scheduler.(*scheduler).graph.forks, false)
	})
}

func TestAWakeHoldsUpNeitherSubmitNorOtherSteps(t *testing.T) {
	onFakeTime(t, func(t *testing.T, g *rig) {
		fork(g)
		g.models["double"].wake, g.models["negate"].wake = 10*time.Second, 10*time.Second
		c := g.caller("e", values{"x": 1}).start()
		expectEqual(t, "time in Submit", time.Since(c.began), 0)
		c.expect(values{"a": 2, "b": -1}).after(15 * time.Second)
	})
}

func TestSettingsReachNestedMembers(t *testing.T) {
	onFakeTime(t, func(t *testing.T, g *rig) {
		settings := func(r *infer.Request) string {
			return fmt.Sprint(r.ID, r.Sequence, r.Priority, r.Timeout, r.Parameters)
		}
		c := g.caller("outer", values{"x": 1})
		c.ID, c.Sequence, c.Priority, c.Timeout = "id", infer.Sequence{ID: "s", Start: true}, 2, time.Second
		c.Parameters, c.Origin = infer.Parameters{{Key: "k", Value: true}}, &infer.Origin{Depth: 1, Blocked: &infer.BlockedInstance{}}
		g.member("leaf", ports("in", "out"), func(r *infer.Request) {
			expectEqual(t, "settings", settings(r), settings(c.Request))
			expectEqual(t, "origin", *r.Origin, infer.Origin{Namespace: "home", Depth: 3, Blocked: c.Origin.Blocked})
			r.Answer(g.tensors("out", 9))
		})
		g.ensemble("inner", ports("x", "y")+steps("", "leaf: in=x -> out=y"))
		g.ensemble("outer", ports("x", "y")+steps("", "inner: x=x -> y=y"))
		c.start().expect(values{"y": 9})
	})
}

func TestAbsentTensors(t *testing.T) {
	onFakeTime(t, func(_ *testing.T, g *rig) {
		g.member("positive", ports("in?", "out"), func(r *infer.Request) {
			if n := valueOf(r.Inputs, "in"); n > 0 {
				r.Answer(g.tensors("out", n))
			} else {
				r.Answer(nil)
			}
		})
		g.member("count", ports("a? b?", "out"), func(r *infer.Request) { r.Answer(g.tensors("out", int64(len(r.Inputs)))) })
		g.function("double", 0, double)
		g.ensemble("e", ports("x? y?", "p n d")+steps("", "positive: in=x -> out=p", "count: a=p b=y -> out=n", "double: in=y -> out=d"))
		g.caller("e", values{"x": 5, "y": 1}).start().expect(values{"p": 5, "n": 2, "d": 2})
		g.caller("e", values{"x": -5, "y": 1}).start().expect(values{"n": 1, "d": 2})
		g.caller("e", nil, "n").start().expect(values{"n": 0})
		g.caller("e", nil).start().expectError(infer.InvalidArgument, "step 3 (model 'double'): expected 1 inputs but got 0")
	})
}

func TestAnInputThatIsAnOutputIsCopied(t *testing.T) {
	onFakeTime(t, func(_ *testing.T, g *rig) {
		g.function("double", 0, double)
		g.ensemble("e", ports("x", "x y")+steps("", "double: in=x -> out=y"))
		g.caller("e", values{"x": 4}).start().expect(values{"x": 4, "y": 8})
		g.caller("e", values{"x": 4}, "x").start().expect(values{"x": 4})
	})
}

func TestTheBatchDimensionComesAndGoes(t *testing.T) {
	onFakeTime(t, func(t *testing.T, g *rig) {
		echo := func(r *infer.Request) {
			outputs := g.tensors("out", valueOf(r.Inputs, "in"))
			outputs[0].Shape = r.Inputs[0].Shape
			r.Answer(outputs)
		}
		g.member("single", ports("in", "out"), echo)
		g.member("batched", "max_batch_size: 4"+" "+ports("in", "out"), echo)
		g.ensemble("e", "max_batch_size: 4 "+ports("x", "y")+steps("", "single: in=x -> out=a", "batched: in=a -> out=b", "single: in=b -> out=y"))

		c := g.caller("e", values{"x": 3})
		c.Inputs[0].Shape = tensor.Shape{1, 1}
		response, err := g.Infer(c.Request)
		g.must(err)
		expectEqual(t, "shape", response.Outputs[0].Shape.String(), "[1,1]")
		response.Release()

		c = g.caller("e", values{"x": 3})
		c.Inputs[0].Shape, c.Inputs[0].Data = tensor.Shape{2, 1}, make([]byte, 16)
		c.start().expectError(infer.InvalidArgument, "step 1 (model 'single'): 'in' has no batch dimension, and got a batch of 2")
	})
}

func TestAFailureCancelsTheOtherSteps(t *testing.T) {
	onFakeTime(t, func(_ *testing.T, g *rig) {
		fork(g)
		g.models["double"].wake, g.models["double"].refusal = time.Second, infer.Errorf(infer.Unavailable, "Exceeds maximum queue size")
		g.caller("e", values{"x": 1}).start().
			expectError(infer.Unavailable, "in ensemble 'e', step 1 (model 'double'): Exceeds maximum queue size").after(time.Second)
	})
}

func TestTheFinalResponseWaitsForAStepThatIgnoresCancellation(t *testing.T) {
	onFakeTime(t, func(t *testing.T, g *rig) {
		fork(g)
		g.models["negate"].act = func(r *infer.Request) {
			time.Sleep(time.Minute)
			expectEqual(t, "the caller's input", valueOf(r.Inputs, "in"), 1)
			r.Answer(g.tensors("out", 0))
		}
		c := g.caller("e", values{"x": 1}).start()
		time.Sleep(time.Second)
		c.cancel()
		c.expectError(infer.Cancelled, "step 1 (model 'double')").after(time.Minute)
	})
}

func TestMaxInflightIsSharedByAllRequests(t *testing.T) {
	onFakeTime(t, func(_ *testing.T, g *rig) {
		g.function("double", time.Second, double)
		g.ensemble("e", ports("x", "y")+steps("max_inflight_requests: 2", "double: in=x -> out=y"))
		var callers []*caller
		for i := range int64(6) {
			callers = append(callers, g.caller("e", values{"x": i}).start())
			synctest.Wait()
		}
		callers[5].cancel()
		callers[5].expectError(infer.Cancelled, "the caller gave up").after(0)
		for i, c := range callers[:5] {
			c.expect(values{"y": 2 * int64(i)}).after(time.Duration(1+i/2) * time.Second)
		}
	})
}

func TestASequenceKeepsItsOrder(t *testing.T) {
	onFakeTime(t, func(t *testing.T, g *rig) {
		g.member("delay", ports("in", "out"), func(r *infer.Request) {
			if n := valueOf(r.Inputs, "in"); g.work(r, time.Duration(n)*time.Second) {
				r.Answer(g.tensors("out", n))
			}
		})
		var seen []int64
		g.function("stateful", 0, func(n int64) int64 { seen = append(seen, n); return n })
		e := g.ensemble("e", ports("x", "y")+steps("", "delay: in=x -> out=a", "stateful: in=a -> out=y"))
		send := func(id any, n int64) *caller {
			c := g.caller("e", values{"x": n})
			c.Sequence.ID = id
			return c.start()
		}
		first, abandoned, other := send("s", 9), send("s", 5), send(uint64(1), 1)
		abandoned.cancel()
		abandoned.expectError(infer.Cancelled, "").after(0)
		last := send("s", 2)
		other.expect(values{"y": 1}).after(time.Second)
		expectEqual(t, "has the sequence", e.scheduler.(sched.Stateful).Has("s"), true)
		first.expect(values{"y": 9})
		last.expect(values{"y": 2})
		if want := []int64{1, 9, 2}; !slices.Equal(seen, want) {
			t.Errorf("the member saw %v, want %v", seen, want)
		}
		expectEqual(t, "lanes left", len(e.scheduler.(*scheduler).lanes.open), 0)
	})
}

func TestCloseWaitsAndThenRefuses(t *testing.T) {
	onFakeTime(t, func(t *testing.T, g *rig) {
		e := fork(g)
		c := g.caller("e", values{"x": 1}).start()
		e.scheduler.Close()
		expectEqual(t, "time to close", time.Since(c.began), 5*time.Second)
		c.expect(values{"a": 2, "b": -1})
		expectEqual(t, "code", infer.CodeOf(g.Submit(g.caller("e", values{"x": 1}).Request)), infer.Unavailable)
	})
}
