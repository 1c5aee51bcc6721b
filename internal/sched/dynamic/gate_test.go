package dynamic

import (
	"testing"
	"time"

	"neso/internal/cpu"
	"neso/internal/infer"
)

func TestRequestsWaitForTheThreadBudgetInTheQueue(t *testing.T) {
	config := `max_batch_size: 4 dynamic_batching { default_queue_policy { default_timeout_microseconds: 3000000 } }`
	withRig(t, config, []executorFunc{taking(time.Minute), taking(time.Minute)}, func(g *rig) {
		budget := cpu.NewBudget(2)
		g.gate = budget.NewShare()
		neighbour := budget.NewShare()
		neighbour.TryEnter(nil)
		time.AfterFunc(4*time.Second, neighbour.Leave)

		g.submit(infer.Request{ID: "a"}, infer.Request{ID: "b"})
		time.Sleep(2 * time.Second)
		g.submit(infer.Request{ID: "c"}, infer.Request{ID: "d"})

		g.wantBatches("0s a", "4s cd")
		g.wantResponses("3s b unavailable", "1m0s a ok", "1m4s c ok", "1m4s d ok")
	})
}
