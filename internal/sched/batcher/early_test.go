package batcher

import (
	"errors"
	"testing"
	"testing/synctest"

	"neso/internal/infer"
	"neso/internal/tensor"
)

func TestAStreamFarAheadOfItsTurnFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var got []infer.Response
		sink := infer.SinkFunc(func(response infer.Response) { got = append(got, response) })
		order := NewOrder()
		first, second := order.Join(sink), order.Join(sink)
		megabyte := make([]byte, 1<<20)
		for range 100 {
			second.Send(infer.Response{Outputs: []tensor.Tensor{{Data: megabyte}}})
		}
		second.Send(infer.Response{Final: true})
		first.Send(infer.Response{Final: true})
		synctest.Wait()
		if last := got[len(got)-1]; len(got) != 1+63+1 || !last.Final || !errors.Is(last.Err, errTooEarly) {
			t.Errorf("got %d responses, the last with %v", len(got), last.Err)
		}
	})
}
