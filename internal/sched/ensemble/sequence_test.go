package ensemble

import (
	"fmt"
	"testing"
	"time"

	"neso/internal/infer"
)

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
